"""The model that the quick tests share is healthy, and a copy of it can be damaged."""

from tests.findings import only_error


def test_it_passes_every_suite(check, model_folder):
    report = check(model_folder("tiny"))
    assert report.verdict == "pass" and "chat" in {
        cell.suite for cell in report.models[0].cells if cell.cases
    }


def test_a_damaged_copy_differs_from_it(diff, model_folder, copy_of):
    assert (
        only_error(diff(model_folder("tiny"), copy_of("tiny").add_token("<plan>"))).cause
        == "added-token-drift"
    )
