from tests.findings import errors, faulty


def test_a_backend_that_drops_a_token(check, tiny, plug_in):
    assert check(tiny, suites=["edge"], backends=[plug_in("sound", faulty())]).verdict == "pass"
    report = check(tiny, suites=["edge"], backends=[plug_in("short", faulty("ids = ids[:-1]"))])
    assert {each.rule for each in errors(report)} == {"same-answer"}
