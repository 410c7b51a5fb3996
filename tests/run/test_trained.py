"""LoRA adapters and Safe-Synthesizer runs."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from parity.errors import InputError
from parity.gate import Policy, judge
from parity.run.baseline.snapshot import recorded_cases
from parity.run.baseline.snapshot_file import read_snapshot
from tests import releases
from tests.findings import errors, only_error

RUN = Path(__file__).parents[1] / "records" / "goldens" / "run"
ANY_CHECK = Policy(require=["hf"], require_suites=[], require_operations={"hf": []})


@pytest.fixture
def adapter(copy_of, tmp_path):
    base, folder = (
        copy_of("mistral").set("config.json", model_type="mistral", vocab_size=32768),
        tmp_path / "adapter",
    )
    releases.adapter(folder, base)
    tokenizer = AutoTokenizer.from_pretrained(str(base))
    tokenizer.pad_token = tokenizer.eos_token
    return folder, tokenizer, base


def test_an_adapter_is_compared_with_its_base(check, adapter):
    folder, tokenizer, _ = adapter
    assert "no tokenizer of its own" in check(folder, suites=["long"]).models[0].notes[0]
    tokenizer.save_pretrained(folder)
    assert check(folder, suites=["long"]).verdict == "pass"
    tokenizer.add_tokens(["<plan>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    found = {each.cause: each for each in errors(check(folder, suites=[]))}
    assert found.keys() == {"weights-mismatch", "wrong-tokenizer-served"}
    assert all("Merge the adapter" in each.fix for each in found.values())
    served = found["wrong-tokenizer-served"]
    assert (served.proven, served.witness.text) == (True, "<plan>")


def test_the_gate_also_watches_an_adapters_base(check, adapter):
    folder, _, base = adapter
    report = check(folder, suites=["invariants"])
    assert judge(report, str(folder), [], ANY_CHECK, without=["baseline", "trained"]).exit_code == 0
    base.set(legacy=True)
    assert (
        "tokenizer_config.json of the base model was changed"
        in judge(report, str(folder), [], ANY_CHECK).reasons[0].text
    )


@pytest.fixture
def run(tmp_path, model_folder):
    model_folder("smollm3")
    return shutil.copytree(RUN, tmp_path / "run")


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def as_tabular(run):
    def change(config):
        config["time_series"]["is_timeseries"] = False
        config["data"] |= {"group_training_examples_by": None, "order_training_examples_by": None}

    edit(run / "train" / "safe-synthesizer-config.json", change)


def test_a_legacy_run(check, run):
    report = check(run, suites=[])
    assert (
        report.verdict == "pass"
        and "legacy Safe-Synthesizer run in time-series mode" in report.models[0].notes[0]
    )
    as_tabular(run)
    assert (
        "safe-synthesizer-config.json was changed" in judge(report, str(run), [], ANY_CHECK).reasons[0].text
    )
    report = check(run, suites=[])
    assert "legacy text prompts" in report.models[0].notes[0]
    assert "the text route loses the BOS" in only_error(report).summary


def test_a_run_with_its_own_tokenizer(check, run, model_folder):
    as_tabular(run)
    saved, digest = run / "train" / "adapter" / "tokenizer", hashlib.sha256()
    AutoTokenizer.from_pretrained(model_folder("smollm3")).save_pretrained(saved)
    for path in sorted(saved.iterdir()):
        digest.update(len(path.name).to_bytes(4, "big") + path.name.encode() + path.read_bytes())
    described = {
        "artifact_version": 2,
        "workload": "tabular",
        "record_format_version": 1,
        "tokenizer_asset_digest": digest.hexdigest(),
    }
    edit(
        saved.parent / "metadata_v2.json",
        lambda metadata: metadata.update(tokenizer_representation=described),
    )
    assert check(run, suites=[]).verdict == "pass"

    (saved / "chat_template.jinja").write_text("changed")
    with pytest.raises(InputError, match="was altered"):
        check(run, suites=[])
    (saved / "link").symlink_to("tokenizer.json")
    with pytest.raises(InputError, match="symbolic link"):
        check(run, suites=[])


def test_an_adapter_with_no_tokenizer_needs_a_snapshot_for_a_baseline(check, adapter, command, tmp_path):
    folder = str(adapter[0])
    (reason,) = judge(
        check(folder, suites=["invariants"]), folder, ["baseline"], ANY_CHECK, without=["trained"]
    ).reasons
    assert "compared with itself" in reason.text
    checkpoint = shutil.copytree(folder, tmp_path / "checkpoint-1")
    (checkpoint / "trainer_state.json").write_text("{}")
    command("record", checkpoint, "--suite", "invariants", "-o", "s.jsonl")
    report = check(folder, suites=["invariants"], against=str(tmp_path / "s.jsonl"))
    assert judge(report, folder, ["baseline"], ANY_CHECK, without=["trained"]).exit_code == 0


def test_a_snapshot_knows_a_runs_rows_for_the_users_data(run, command, tmp_path):
    command("record", run, "--suite", "invariants", "-o", "s.jsonl")
    snapshot = read_snapshot(tmp_path / "s.jsonl")
    assert recorded_cases(snapshot, own_data=True) and not recorded_cases(snapshot, own_data=False)
