"""A waiver that names a finding's ID in 0.1.0 keeps matching that finding, whatever ID it has now."""

import json

import msgspec
import pytest

from tests.release.setups import RELEASE, SETUPS, arguments_of

FOUND = json.loads((RELEASE / "findings.json").read_text())
ON_VLLM = [name for name, setup in SETUPS.items() if "vllm" in setup.get("backends", ())]


def policy_for(name):
    """Waives the release's errors. It promotes only their causes, since a later release may warn of more."""
    errors = {id_: found.split()[1] for id_, found in FOUND[name].items() if found.startswith("error")}
    assert errors
    return {
        "promote": sorted(set(errors.values())) if SETUPS[name].get("promoted") else [],
        "waivers": [{"finding": id_, "reason": cause} for id_, cause in errors.items()],
    }


@pytest.fixture
def run(workspace, check, diff, command):
    """Runs a set-up under a policy, and returns the report as its JSON holds it."""

    def scan(setup, policy):
        (workspace / "pyproject.toml").write_text(
            f"[tool.parity]\npromote = {policy['promote']}\n"
            + "".join(
                '[[tool.parity.waivers]]\nfinding = "{finding}"\nreason = "{reason}"\n'.format(**each)
                for each in policy["waivers"]
            )
        )
        command(*arguments_of(setup), "--report=report.json")
        return json.loads((workspace / "report.json").read_text())

    def run_setup(setup, policy):
        if setup["command"] == "scan":
            return scan(setup, policy)
        if setup["command"] == "diff":
            return msgspec.to_builtins(diff(setup["base"], setup["model"], **policy))
        keys = {key: value for key, value in setup.items() if key not in ("command", "promoted")}
        return msgspec.to_builtins(check(**keys, **policy))

    return run_setup


def assert_waived(report, policy, verdicts=("pass",)):
    findings = report["findings"]
    seen = [(each["id"], each["severity"], each["cause"], each["summary"]) for each in findings]
    waived = {(each["waiver"]["finding"], each["cause"]) for each in findings if each["waiver"]}
    assert waived == {(each["finding"], each["reason"]) for each in policy["waivers"]}, seen
    assert report["verdict"] in verdicts and not report["unused_waivers"], (seen, report["not_run"])


@pytest.mark.parametrize("name", [name for name in SETUPS if name not in ON_VLLM])
def test_released_waivers_match(run, name):
    policy = policy_for(name)
    # A snapshot holds only a digest of the added tokens' flags, so 0.1.0 left that change undecided.
    verdicts = ("pass", "incomplete") if name == "snapshot and an added token" else ("pass",)
    if name == "plug-in that trims output":  # It renders no chat, so the chats that it is given did not run.
        verdicts = ("incomplete",)
    assert_waived(run(SETUPS[name], policy), policy, verdicts)


@pytest.mark.parametrize("name", ON_VLLM)
def test_released_waivers_match_on_vllm(run, name, model_folder, needs_vllm, monkeypatch):
    monkeypatch.setenv("PARITY_MODEL_DIR", str(model_folder("tinyllama").parents[1]))
    policy = policy_for(name)
    report = run(SETUPS[name], policy)
    # A later probe shows one more warning, and one set-up makes every warning an error.
    later = [each for each in report["findings"] if each["severity"] == "error" and not each["waiver"]]
    assert all("null `content`" in each["summary"] for each in later), later
    assert_waived(report, policy, ("fail",) if later else ("pass",))


@pytest.mark.parametrize(
    ("waived", "found"),
    [
        ("backend in texts", "backend in a table"),
        ("plug-in in chats", "plug-in in the chat suite"),
        ("diff of an added token", "diff of a merge"),
    ],
)
def test_a_released_waiver_covers_no_other_finding(run, waived, found):
    policy = policy_for(waived)
    report = run(SETUPS[found], policy)
    assert report["verdict"] == "fail" and report["unused_waivers"]
