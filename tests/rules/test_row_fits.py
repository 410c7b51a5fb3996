from tests.findings import only_error


def test_a_text_that_is_longer_than_the_context(check, tiny, tmp_path):
    (path := tmp_path / "texts.txt").write_text("The tide is high. " * 10)
    given = {"suites": [], "texts": [{"file": str(path)}]}
    assert check(tiny, **given).verdict == "pass"
    assert only_error(check(tiny, context=20, **given)).rule == "row-fits"
