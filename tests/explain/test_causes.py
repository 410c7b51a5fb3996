"""Each cause, set up for real, ends in its name and an example. vLLM's are in tests/backends."""

import json

import pytest

from parity.causes import Cause
from parity.report import read_report
from parity.run import DataFile, TableFile
from tests.findings import errors, faulty, finding_of, only_error
from tests.ggufs import LLAMA_SERVER, write_gguf


def ids_of(finding):
    return [side.ids for side in finding.witness.sides]


def test_class_rebuilds_pipeline(check, model_folder):
    finding = only_error(
        check(model_folder("tinyllama"), backends=["tokenizers"], suites=["tabular", "edge"])
    )
    assert (finding.cause, finding.proven, finding.stage) == ("class-rebuilds-pipeline", True, "normalizer")
    assert (finding.witness.text, ids_of(finding)) == ("<unk>,", [[0, 29892], [0, 1919]])
    assert finding.cases > 50


def test_a_reader_that_was_not_chosen_is_a_warning(check, model_folder):
    report = check(model_folder("tinyllama"), suites=["invariants"])
    assert report.verdict == "pass" and finding_of(report, "class-rebuilds-pipeline").backends == [
        "tokenizers"
    ]


def test_loader_routing_by_config(diff, model_folder, copy_of):
    finding = only_error(
        diff(model_folder("mistral"), copy_of("mistral").set("config.json", model_type="mistral"))
    )
    assert (finding.cause, finding.proven, finding.witness.case.operation) == ("loader-routing", True, "pad")


def test_prefix_at_start_special_text_and_lossy_bytes(check, model_folder):
    report = check(model_folder("mistral"), backends=["sentencepiece"], suites=["edge"])
    assert finding_of(report, "prefix-at-start").witness.text == " "
    assert finding_of(report, "special-text-in-content").witness.text == "<s>"
    assert len(finding_of(report, "lossy-bytes").witness.case.ids) == 2
    assert all(each.proven for each in errors(report))


def test_prefix_after_special(diff, model_folder, copy_of):
    finding = only_error(diff(model_folder("tinyllama"), copy_of("tinyllama").set(legacy=True)))
    assert (finding.cause, finding.proven) == ("prefix-after-special", True)
    assert finding.witness.text.startswith("<") and len(finding.witness.text) <= 6


def test_bos_eos_count_on_the_chosen_route(check, model_folder):
    finding = only_error(check(model_folder("smollm3"), suites=["tabular"], route="text"))
    assert (finding.cause, finding.proven) == ("bos-eos-count", True) and "loses the BOS" in finding.summary
    assert len(finding.witness.case.columns) == len(finding.witness.case.rows) == 1


def test_bos_eos_count_between_versions(check, copy_of, other_python):
    folder = copy_of("mistral").set(add_eos_token=True)
    report = check(folder, reference=f"hf@{other_python('transformers4')}", backends=["hf"], suites=["long"])
    assert (only_error(report).cause, only_error(report).proven) == ("bos-eos-count", True)


def test_a_plain_resave_is_only_a_warning(diff, model_folder, copy_of):
    report = diff(model_folder("tinyllama"), copy_of("tinyllama").resave())
    assert report.verdict == "pass"
    assert [(each.cause, each.proven) for each in report.findings] == [("save-changes-behaviour", True)]


@pytest.mark.parametrize("name", ["mistral", "smollm3"])
def test_a_resave_that_changes_nothing(diff, model_folder, copy_of, name):
    report = diff(model_folder(name), copy_of(name).resave())
    assert (report.verdict, report.findings) == ("pass", [])


def test_save_changes_behaviour(check, copy_of):
    report = check(copy_of("tinyllama").set(legacy=True), backends=[], suites=["reload"])
    assert (only_error(report).cause, only_error(report).proven) == ("save-changes-behaviour", True)


@pytest.mark.parametrize("side", ["reference", "backend"])
def test_unloadable_across_versions(check, copy_of, other_python, side):
    old = f"hf@{other_python('transformers4')}"
    sides = {"reference": old, "backends": ["hf"]} if side == "reference" else {"backends": [old]}
    finding = only_error(check(copy_of("mistral").resave(), suites=["edge", "invariants"], **sides))
    assert (finding.cause, finding.proven) == ("unloadable-across-versions", True)
    assert "In tokenizer_config.json, set" in finding.fix


def test_baked_truncation(check, copy_of):
    folder = copy_of("smollm3")
    with folder.editing() as document:
        document["truncation"] = {
            "direction": "Right",
            "max_length": 4,
            "strategy": "LongestFirst",
            "stride": 0,
        }
    finding = only_error(check(folder, backends=["tokenizers"], suites=["tabular"]))
    assert (finding.cause, finding.proven, list(map(len, ids_of(finding)))) == (
        "baked-truncation-padding",
        True,
        [5, 4],
    )


def test_regex_patched(check, copy_of, other_python):
    folder = copy_of("smollm3").set("config.json", transformers_version="4.57.3").set(fix_mistral_regex=True)
    report = check(folder, backends=[f"hf@{other_python('transformers4')}"], suites=["tabular"])
    assert (only_error(report).cause, only_error(report).proven) == ("regex-patched", True)


@pytest.mark.skipif(not LLAMA_SERVER, reason="llama-server is not installed: make llama.cpp")
def test_regex_patched_against_a_gguf_of_tokenizer_json(command, copy_of, tmp_path):
    folder = copy_of("smollm3").set("config.json", model_type="mistral", transformers_version="4.57.3")
    file = write_gguf(tmp_path / "model.gguf", folder.path, "llama-bpe", add_bos=False)
    folder.set(fix_mistral_regex=True)
    options = (f"--backend=gguf:{file}", "--suite=tabular", "--report=r.json")
    command("check", folder, *options, PARITY_LLAMA_SERVER=LLAMA_SERVER)
    finding = only_error(read_report(tmp_path / "r.json"))
    assert (finding.cause, finding.proven) == ("regex-patched", True)


def test_an_id_beyond_the_embedding(check, copy_of):
    finding = only_error(check(copy_of("smollm2").add_token("<plan>"), suites=["invariants"]))
    assert (finding.cause, list(finding.witness.values.values())) == ("added-token-drift", [49152, 49152])


def test_a_token_that_only_the_config_has(check, copy_of):
    folder = copy_of("mistral")
    with folder.editing("tokenizer_config.json") as config:
        config["added_tokens_decoder"]["32768"] = {"content": "<plan>", "special": True}
    finding = only_error(check(folder, backends=["tokenizers"], suites=["added-tokens"]))
    assert (finding.cause, finding.proven, finding.witness.text) == ("added-token-drift", True, "<plan>")


def test_eos_missing_from_the_stop_ids(check, diff, model_folder, copy_of):
    folder = copy_of("smollm2").set("generation_config.json", eos_token_id=0)
    assert (
        finding_of(check(folder, suites=["invariants"]), "eos-pad-drift", "vLLM stops").severity == "warning"
    )
    assert only_error(diff(model_folder("smollm2"), folder)).suites == ["invariants", "baseline"]


def test_template_source(check, diff, model_folder, copy_of):
    folder = copy_of("smollm2")
    (folder / "chat_template.jinja").write_text(folder.template + "{{ ' ' }}")
    assert finding_of(check(folder, suites=["invariants"]), "template-source").witness.values
    finding = finding_of(diff(model_folder("smollm2"), folder), "template-source", "different chat")
    assert (finding.severity, finding.proven, len(finding.witness.case.messages)) == ("error", True, 1)


def test_a_template_that_reads_the_clock_and_drops_parts(check, model_folder):
    report = check(model_folder("smollm3"), suites=["invariants"])
    assert report.verdict == "pass"
    assert finding_of(report, "template-hidden-inputs").proven
    assert finding_of(report, "template-drops-content", "parts").proven


def test_content_that_the_user_loses_is_an_error(check, model_folder, tmp_path):
    roles = [("system", "Be brief."), ("user", "Ping"), ("assistant", "Pong")]
    chats = [roles[1:], roles]
    path = tmp_path / "chats.jsonl"
    path.write_text(
        "".join(
            json.dumps({"messages": [{"role": a, "content": b} for a, b in chat]}) + "\n" for chat in chats
        )
    )
    report = check(model_folder("mistral"), suites=[], chats=[DataFile(file=str(path))])
    finding = only_error(report)
    assert (finding.cause, finding.witness.origin) == ("template-drops-content", f"{path}, line 2")
    assert finding_of(report, "boundary-merge", "once its answer follows").severity == "warning"


def test_boundary_merge_in_the_users_table(check, model_folder, tmp_path):
    path = tmp_path / "series.csv"
    path.write_text("t,%,other\n1,5,a\n2,6,b\n3,7,c\n")
    finding = only_error(
        check(model_folder("smollm3"), suites=[], tables=[TableFile(file=str(path), timestamp="t")])
    )
    assert (finding.cause, finding.witness.case.columns, len(finding.witness.case.rows)) == (
        "boundary-merge",
        ["t", "%"],
        1,
    )


def test_special_text_lost_bytes_and_bad_lines_in_the_users_texts(check, model_folder, tmp_path):
    path = tmp_path / "texts.jsonl"
    path.write_text(
        '{"text": "fine"}\n{"text": "say <|im_end|> now"}\n{"text": "a\\ud83e"}\n{"text": "a\\u0004b"}\n'
    )
    report = check(model_folder("smollm2"), suites=[], texts=[DataFile(file=str(path))])
    assert finding_of(report, "special-text-in-content").witness.text == "<|im_end|>"
    assert "line 3" in finding_of(report, "input-handling").summary
    assert (only_error(report).cause, only_error(report).witness.text) == ("lossy-bytes", "\x04")


def test_decode_options(check, model_folder, other_python):
    report = check(model_folder("smollm3"), backends=[f"hf@{other_python('transformers4')}"], suites=["edge"])
    assert finding_of(report, "decode-options", "clean_up").proven


def test_an_added_token_that_does_not_decode(check, copy_of):
    report = check(copy_of("smollm2").add_token("señal"), suites=["invariants"])
    assert finding_of(report, "lossy-bytes", "added token").witness.sides[1].text == "se\ufffdal"


def test_implementation_gap(check, plug_in, model_folder):
    source = faulty().replace(
        '"/tokenizer.json")', '"/tokenizer.json")\n        self.tokenizer.model.ignore_merges = False'
    )
    finding = only_error(
        check(model_folder("smollm3"), backends=[plug_in("merges_only", source)], suites=["vocabulary"])
    )
    assert (finding.cause, finding.proven) == (
        "implementation-gap",
        True,
    ) and "ignore_merges" in finding.summary


def test_fastokens_cannot_load_mistral(check, model_folder):
    pytest.importorskip("fastokens")
    finding = only_error(check(model_folder("mistral"), backends=["fastokens"], suites=["edge"]))
    assert finding.cause == "implementation-gap" and "Metaspace" in finding.witness.sides[1].error


def test_what_no_counterfactual_explains_is_unproven_and_has_a_stage(check, plug_in, model_folder):
    name = plug_in("odd", faulty('ids = ids[:-1] if "HTTPS" in text else ids') + "    independent = False\n")
    finding = only_error(check(model_folder("smollm3"), backends=[name], suites=["edge"]))
    assert (finding.cause, finding.proven, finding.witness.text) == ("unknown", False, "HTTPS")
    assert finding.stage == "normalizer or vocabulary"


def test_a_known_faults_trigger_does_not_hide_another_fault(check, plug_in, model_folder):
    name = plug_in("garbles", faulty(stream='text = "garbage" if whole.endswith("\\ufffd") else text'))
    assert errors(check(model_folder("smollm2"), backends=[name], suites=["streaming"]))


def _drop_merge(document):
    document["model"]["merges"].remove(
        next(each for each in document["model"]["merges"] if "".join(each).replace(" ", "") == "Ġtide")
    )


def _swap_ids(document):
    vocab = document["model"]["vocab"]
    vocab["Ġmoon"], vocab["Ġsun"] = vocab["Ġsun"], vocab["Ġmoon"]


PIPELINE_EDITS = {
    "vocabulary-changed": _swap_ids,
    "merges-changed": _drop_merge,
    "normalizer-changed": lambda document: document.update(normalizer={"type": "NFKC"}),
    "pre-tokenizer-changed": lambda document: document["pre_tokenizer"]["pretokenizers"][1].update(
        add_prefix_space=True
    ),
    "model-options-changed": lambda document: document["model"].update(unk_token="<|endoftext|>"),
    "decoder-changed": lambda document: document.update(decoder={"type": "Fuse"}),
    "added-token-flags": lambda document: document["added_tokens"][5].update(lstrip=True),
}


@pytest.mark.parametrize("cause", PIPELINE_EDITS)
def test_a_part_of_the_pipeline_changed(diff, model_folder, copy_of, cause):
    folder = copy_of("smollm2")
    with folder.editing() as document:
        PIPELINE_EDITS[cause](document)
    finding = only_error(diff(model_folder("smollm2"), folder))
    assert (finding.cause, finding.proven, finding.fix) == (cause, True, Cause(cause).fix)


def test_two_causes_are_two_findings(diff, model_folder, copy_of):
    folder = copy_of("smollm2")
    with folder.editing() as document:
        _drop_merge(document)
        _swap_ids(document)
    found = {each.cause: each.witness.text for each in errors(diff(model_folder("smollm2"), folder))}
    assert found == {"merges-changed": " tide", "vocabulary-changed": " moon"}


def test_a_template_that_renders_nothing_is_named(check, copy_of):
    folder = copy_of("smollm2").set_template("{% if %}")
    assert finding_of(check(folder, suites=["invariants"]), "template-source", "renders no plain chat")
    folder.set_template("{{ raise_exception('no') if messages[0].role != 'system' }}{{ messages }}")
    assert all("renders no" not in each.summary for each in check(folder, suites=["invariants"]).findings)


def test_dropout_is_one_finding(diff, copy_of):
    base, folder = (copy_of("smollm2").set(tokenizer_class="PreTrainedTokenizerFast") for _ in range(2))
    with folder.editing() as document:
        document["model"]["dropout"] = 0.1
    assert "dropout" in only_error(diff(base, folder)).summary


def test_an_empty_special_token_is_none(check, copy_of):
    assert check(copy_of("smollm2").set(pad_token=""), suites=["edge"]).verdict == "pass"
