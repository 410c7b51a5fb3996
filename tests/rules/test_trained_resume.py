from parity.cases.trained_row import TrainedRow


def test_it_reports_what_the_callback_noted_on_a_row(broken, tiny_model):
    def keys(noted):
        return broken("trained-resume", tiny_model, TrainedRow([0, 300, 1], [(1, 3)], run_faults=noted))

    assert keys({"resumed-stops": []}) == {"resumed-stops"}
    assert not keys({}) and not keys({"output-frozen": []})


def test_a_classifiers_row_shows_a_change_too(broken, tiny_model):
    row = TrainedRow([0, 300, 1], [(0, 3)], run_faults={"resumed-tokenizer": []}, class_column="labels")
    assert broken("trained-resume", tiny_model, row) == {"resumed-tokenizer"}
