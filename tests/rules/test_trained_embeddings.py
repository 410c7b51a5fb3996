from parity.cases.trained_row import TrainedRow


def test_it_reports_what_the_callback_noted_on_a_row(broken, tiny_model):
    def keys(noted):
        return broken("trained-embeddings", tiny_model, TrainedRow([0, 300, 1], [(1, 3)], run_faults=noted))

    assert keys({"output-frozen": [1]}) == {"output-frozen"}
    assert not keys({}) and not keys({"resumed-stops": []})


def test_a_classifier_needs_only_the_input_row(broken, tiny_model):
    noted = {"input-frozen": [1], "output-frozen": [1]}
    row = TrainedRow([0, 300, 1], [(0, 3)], run_faults=noted, class_column="labels")
    assert broken("trained-embeddings", tiny_model, row) == {"input-frozen"}
