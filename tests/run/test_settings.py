"""Settings are compared as their consumer reads them, and stop IDs as vLLM does."""

import json
import shlex
from itertools import product
from pathlib import Path

import pytest

from parity.backends import LoadOptions
from parity.compare.inspected import inspect_model
from parity.models import resolve_model
from parity.run.baseline.snapshot_file import read_snapshot, write_snapshot
from tests.findings import errors, finding_of, only_error
from tests.releases import tokenizer_alone, write_json

CONFIG, GENERATION = "config.json", "generation_config.json"
PASS, FAIL = (0, 0), (1, 1)
NO_FILE, NO_KEY = "no file", "no key"


def declare(folder, name, value):
    if value == NO_FILE:
        (folder / name).unlink()
        return folder
    with folder.editing(name) as document:
        document["eos_token_id"] = value
        if value == NO_KEY:
            del document["eos_token_id"]
    return folder


def model(copy_of, config=(1, 3), generation=(1, 3)):
    folder = declare(declare(copy_of("tiny"), CONFIG, config), GENERATION, generation)
    (folder / "model.safetensors").touch()
    return folder


def other_layouts(copy_of):
    """Yields the configs that are read in another way: nested ones, and those in Mistral's format."""
    for outer, inner in product((NO_KEY, 5), ({}, {"eos_token_id": [6, 7]})):
        yield model(copy_of, outer, NO_FILE).set(
            CONFIG, model_type="llava", text_config={"model_type": "llama", **inner}
        )
    for config, has_weights, stated in product(
        (NO_FILE, NO_KEY, 5), (False, True), ({}, {"eos_token_id": 6})
    ):
        folder = model(copy_of, config, NO_FILE)
        sizes = {"dim": 64, "n_layers": 1, "n_heads": 2, "n_kv_heads": 2, "hidden_dim": 128, "head_dim": 32}
        more = {"vocab_size": 448, "norm_eps": 1e-5, "max_position_embeddings": 2048, "dtype": "float32"}
        write_json(folder / "params.json", **sizes, **more, **stated)
        if has_weights:
            (folder / "consolidated.safetensors").touch()
        if has_weights or config != NO_FILE:
            yield folder


@pytest.mark.xdist_group("oracle")
def test_stop_ids_are_those_of_vllm(copy_of, pool, oracle):
    folders = list(other_layouts(copy_of))
    for config, generation, eos in product(
        (NO_FILE, NO_KEY, None, 0, 1, [1, 3], [5]),
        (NO_FILE, NO_KEY, None, [], 0, 1, [4, 1], [6]),
        ("<|end|>", None),
    ):
        folders.append(model(copy_of, config, generation).set(eos_token=eos))
    seen = set()
    for folder in folders:
        theirs = oracle.stop_ids(folder)
        ours = inspect_model(pool.load("hf", resolve_model(folder), LoadOptions())).stops().ids
        if theirs is None:
            assert not (folder / CONFIG).exists()
        else:
            assert ours == theirs, [folder.read(name) for name in (CONFIG, GENERATION, "params.json")]
            seen.add(tuple(ours))
    assert seen >= {(), (1,), (1, 2), (1, 3), (0, 1), (1, 6, 7)}


def as_0_1_0_recorded(snapshot):
    recorded = read_snapshot(Path(snapshot))
    for name in ("stop IDs", "has weights and no config.json", "generation skip_special_tokens"):
        del recorded.described.settings[name]
    write_snapshot(recorded, Path(snapshot))
    return snapshot


@pytest.fixture(params=["base", "snapshot", "released snapshot"])
def against(request, cli):
    def flags(baseline):
        if request.param == "base":
            return "--base", baseline
        snapshot = cli.record(baseline, "--suite=invariants")
        return "--against", snapshot if request.param == "snapshot" else as_0_1_0_recorded(snapshot)

    return flags


def test_a_generation_config_without_the_key_loses_a_stop_id(cli, copy_of, against):
    baseline = against(model(copy_of))
    assert cli.release(model(copy_of, generation=NO_KEY), *baseline) == FAIL
    finding = finding_of(cli.report, "eos-pad-drift", "are [1], and the baseline's are [1, 3]")
    # Against a snapshot it is also a fault that generate() no longer stops at all.
    assert [each.rule for each in errors(cli.report) if each != finding] == ["stops"] * (
        "--against" in baseline
    )
    assert cli.run("repro", finding.repro) == 1


def test_weights_that_lost_their_configs(cli, copy_of, against):
    baseline, folder = against(model(copy_of)), model(copy_of, NO_FILE, NO_FILE)
    assert cli.release(folder, *baseline) == FAIL
    assert {each.cause for each in errors(cli.report)} == {"eos-pad-drift", "loader-routing"}


def test_the_same_stop_ids_however_they_are_declared(cli, copy_of, against):
    baseline = against(model(copy_of))
    for config, generation in (((1, 3), NO_FILE), (1, (3, 1)), (NO_KEY, (1, 3))):
        assert cli.release(model(copy_of, config, generation), *baseline) == PASS, cli.report.findings
    # vLLM adds the tokenizer's EOS, and generate() does not.
    assert cli.release(model(copy_of, (1, 3), 3), *baseline) == (FAIL if "--against" in baseline else PASS)


def test_a_config_that_was_never_obeyed_is_no_change(cli, copy_of, against):
    folder = model(copy_of, generation=NO_KEY)
    assert cli.release(model(copy_of, generation=NO_KEY), *against(folder)) == PASS


def test_the_default_of_the_configs_class_is_a_stop_id(cli, copy_of, against):
    assert cli.release(model(copy_of, NO_KEY, NO_FILE), *against(model(copy_of, 1, 1))) == FAIL
    assert finding_of(cli.report, "eos-pad-drift", "stop IDs are [1, 2]").blocks


def ending_turns_with_3(folder):
    return folder.set_template(folder.template.replace("{{- eos_token }}", "{{- '<|turn|>' }}"))


def test_the_end_of_the_turn_is_held_to_what_vllm_stops_on(cli, copy_of):
    folder = ending_turns_with_3(model(copy_of, generation=NO_KEY))
    assert cli.release(folder) == PASS and finding_of(
        cli.report, "eos-pad-drift", "ends the assistant's turn"
    )
    # 0.1.0 took this folder to keep the rule, which is no reason to fail it now.
    path = Path(as_0_1_0_recorded(cli.record(folder, "--suite=invariants")))
    snapshot = read_snapshot(path)
    snapshot.described.broken_invariants.remove("stops:turn")
    write_snapshot(snapshot, path)
    assert cli.release(folder, "--against", path) == PASS


def test_a_tokenizer_saved_alone_keeps_the_baselines_stop_ids(cli, copy_of, against, tmp_path):
    trained = ending_turns_with_3(model(copy_of))
    alone = tokenizer_alone(trained, tmp_path / "alone")
    assert cli.release(alone, *against(trained)) == PASS and "stop IDs were not compared" in cli.output
    (alone / "model.safetensors").touch()
    assert cli.gate(alone) == 1 and "kind" in cli.output


@pytest.mark.parametrize(
    ("before", "after", "codes"),
    [
        ({}, {"forced_bos_token_id": 0}, FAIL),
        ({"bos_token_id": 5}, {"bos_token_id": 0}, PASS),
        ({"bos_token_id": 0}, {"bos_token_id": 5}, FAIL),
        ({}, {"skip_special_tokens": False}, FAIL),
        ({}, {"skip_special_tokens": True, "suppress_tokens": [], "temperature": 0.2}, PASS),
        (
            {"stop_strings": "a", "suppress_tokens": [5, 6]},
            {"stop_strings": ["a"], "suppress_tokens": [6, 5]},
            PASS,
        ),
    ],
)
def test_other_settings_of_generation(cli, copy_of, before, after, codes):
    assert cli.diff(*(copy_of("tiny").set(GENERATION, **each) for each in (before, after))) == codes


def test_the_config_stands_in_for_a_missing_generation_config(cli, copy_of):
    base, new = (model(copy_of, generation=NO_FILE) for _ in range(2))
    assert cli.diff(base, new.set(CONFIG, suppress_tokens=[5])) == FAIL


def test_each_setting_has_a_finding_of_its_own(cli, copy_of):
    base, new = model(copy_of), model(copy_of, generation=1).set(padding_side="left", unk_token="<|pad|>")
    assert cli.diff(base, new) == FAIL
    ids = [each.id for each in errors(cli.report)]
    assert len(ids) == 3
    for left in ids:
        cli.waive(*set(ids) - {left})
        assert cli.diff(base, new) == FAIL
    cli.waive(*ids)
    assert cli.diff(base, new) == PASS


def test_a_new_pad_token_does_not_hide_the_side_of_padding(cli, copy_of):
    assert cli.diff(copy_of("tiny"), copy_of("tiny").set(padding_side="left", pad_token="<|turn|>")) == FAIL
    assert "padding_side" in only_error(cli.report).summary


def test_a_snapshot_with_no_cases_leaves_a_report_that_the_gate_reads(cli, copy_of):
    snapshot = cli.record(folder := copy_of("tiny"), "--suite=invariants")
    assert cli.release(folder, "--against", snapshot, "--backend=rust") == PASS


@pytest.mark.xdist_group("oracle")
def test_the_servers_flags_bear_on_the_stop_ids_as_in_vllm(cli, copy_of, oracle):
    base, other, codes = model(copy_of), str(model(copy_of, generation=1)), []
    for flags in (
        {"generation_config": other},
        {"hf_config_path": other},
        {"generation_config": str(base), "hf_config_path": other},
        {"generation_config": "vllm"},
        {"override_generation_config": {"eos_token_id": 5, "stop_token_ids": [6], "top_k": 3}},
    ):
        words = [
            f"--{key}={each if isinstance(each, str) else json.dumps(each)}" for key, each in flags.items()
        ]
        served = f"--serve-args={shlex.join(words)}"
        codes.append(cli.release(model(copy_of), "--base", base, served)[0])
        assert codes[-1] == (0 if oracle.stop_ids_with(base, **flags) == [1, 3] else 1), flags
    assert codes == [1, 1, 0, 0, 0]
    # A pass that rests on a flag does not hold for a server without it.
    assert cli.release(other, "--base", base, f"--serve-args=--generation-config {base}")[0] == 0
    assert cli.gate(other, "--serve-args=--generation-config vllm") == 1
