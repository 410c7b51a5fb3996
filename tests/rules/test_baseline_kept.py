from tests.findings import only_error


def test_a_token_that_the_baseline_lacks(diff, tiny, tiny_model):
    assert diff(tiny_model, tiny).verdict == "pass"
    assert only_error(diff(tiny_model, tiny.add_token("<plan>"))).rule == "baseline-kept"
