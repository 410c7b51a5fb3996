"""vLLM's real pooling routes against the real sentence-transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from parity.backends import LoadOptions, Side
from parity.backends.backend import Backend
from parity.backends.spec import parse_backend
from parity.cases import Pooled
from parity.models import resolve_model
from parity.report import read_report
from parity.run.replay import Choices, replay
from parity.run.repro_file import read_repro
from tests.pooling import libraries
from tests.pooling.models import (
    INPUT_CONFIG,
    LIMIT,
    SENTENCE_CONFIG,
    VOCABULARY,
    as_embedder,
    bert,
    classifier,
    embedder,
    named,
    reranker,
    set_modules,
    with_default_prompt,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("needs_vllm")
SEP = VOCABULARY.index("[SEP]")
TOO_LONG = "truncation (refused)"
SIDE_IN_REQUEST = "truncation (side-in-request)"


@pytest.fixture
def pooling(check):
    return lambda folder, **more: check(folder, **{"backends": ["vllm"], "suites": ["pooling"], **more})


def ids_of(finding):
    return [side.ids for side in finding.witness.sides]


def test_minilm_passes_a_default_check_and_the_gate(cli, model_folder):
    model = model_folder("sentence-transformers/all-MiniLM-L6-v2")
    Path("pyproject.toml").unlink()  # So that the gate asks for what it does by default.
    assert cli.run("check", model, "--report=report.json") == 0, cli.output
    (checked,) = read_report(Path("report.json")).models
    assert checked.model_kind == "embedding" and "sentence-transformers" in [
        each.name for each in checked.backends
    ]
    assert any(cell.backend == "rust" and cell.counts.compared for cell in checked.cells)
    assert cli.gate(model) == 0, cli.output


@pytest.mark.parametrize(
    ("name", "flags", "kind"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "--runner pooling", "embedding"),
        ("intfloat/e5-small-v2", "", "embedding"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "--runner pooling", "reranking"),
    ],
)
def test_an_unmodified_model_passes(pooling, model_folder, name, flags, kind):
    report = pooling(model_folder(name), serve_args=flags, suites=["pooling", "edge", "invariants"])
    assert (report.verdict, report.models[0].model_kind) == ("pass", kind)


def test_the_model_without_weights_gives_the_ids_of_the_real_one(oracle, pool, tmp_path):
    folder = with_default_prompt(embedder(tmp_path / "model", lowercase=False, do_lower_case=True))
    texts = ["Tide", " a [SEP] ", "", "tide " * 99]
    side = pool.load("sentence-transformers", resolve_model(folder), LoadOptions())
    answers = [each.ids for each in side.answer([Pooled(text) for text in texts])]
    assert answers == oracle.run(libraries.saved_again, folder, tmp_path / "saved", texts)[0]


def test_a_text_that_is_too_long_is_a_warning_until_the_data_has_one(pooling, tmp_path):
    folder = embedder(tmp_path / "model")
    report = pooling(folder, texts=write_rows(tmp_path / "short.jsonl", {"text": "High tide"}))
    assert report.verdict == "pass" and named(report)[TOO_LONG].proven
    assert named(report).keys() <= {TOO_LONG, SIDE_IN_REQUEST}  # Before 0.36, vLLM loses [SEP] here too.
    assert [cell.operations.get("pooled") for cell in report.models[0].cells if cell.data] == [None, 1]

    rows = write_rows(tmp_path / "long.jsonl", {"text": "High tide"}, {"text": "tide " * LIMIT})
    report = pooling(folder, texts=rows, suites=[])
    (place,) = report.models[0].places_of(named(report, "error")[TOO_LONG])
    assert place.endswith("line 2")


@pytest.mark.parametrize(("words", "verdict"), [(LIMIT - 2, "pass"), (LIMIT - 1, "fail")])
def test_an_embedders_two_texts_need_only_fit_each_by_itself(check, tmp_path, words, verdict):
    row = {"prompt": "tide " * (LIMIT - 2), "completion": "quay " * words}
    texts = write_rows(tmp_path / "pairs.jsonl", row)
    report = check(embedder(tmp_path / "model"), texts=texts, suites=[], context=LIMIT)
    assert report.verdict == verdict and all(each.rule == "row-fits" for each in report.findings)


def test_a_default_prompt_is_added_only_by_input_type(pooling, pool, tmp_path):
    folder = with_default_prompt(embedder(tmp_path / "model"))
    report = pooling(folder)
    (finding,) = named(report, "error").values()
    assert finding.name.endswith("embedding-prompt (default)") and finding.proven
    assert finding.witness.case.route == "/v1/embeddings" and "embedding-prompt (named)" not in named(report)
    assert replay(repro := read_repro(Path(finding.repro)), Choices(), pool).exit_code == 1
    folder.set(SENTENCE_CONFIG, default_prompt_name=None)
    assert replay(repro, Choices(), pool).exit_code == 0


def test_a_decoder_that_was_saved_with_a_short_length(pooling, copy_of):
    folder = as_embedder(copy_of("tiny").set(model_max_length=64))
    (finding,) = named(pooling(folder), "error").values()
    assert finding.name.endswith("truncation (longer)") and finding.proven
    assert len(ids_of(finding)[0]) == 64 < len(ids_of(finding)[1])
    assert pooling(folder, serve_args="--max-model-len 64").verdict == "pass"
    assert "truncation (shorter)" in named(pooling(folder, serve_args="--max-model-len 32"), "warning")


def test_chunked_processing_is_named(pooling, tmp_path):
    report = pooling(
        embedder(tmp_path / "model"), serve_args="--pooler-config.enable_chunked_processing true"
    )
    (finding,) = named(report, "error").values()
    assert "enable_chunked_processing" in finding.summary and "enable_chunked_processing" in finding.fix


def test_a_tokenizer_that_cuts_on_the_left(pooling, tmp_path):
    report = pooling(embedder(tmp_path / "model").set(truncation_side="left"))
    assert report.verdict == "pass" and "truncation (tokenizer-side)" in named(report)


def test_do_lower_case_gives_a_typed_special_token_an_id_outside_the_vocabulary(pooling, tmp_path):
    folder, name = embedder(tmp_path / "model", do_lower_case=True), "lowercasing (special-text)"
    report = pooling(folder, suites=["pooling", "added-tokens"])
    assert report.verdict == "pass", named(report, "error")
    assert named(report)[name].proven and max(ids_of(named(report)[name])[1]) >= len(VOCABULARY)
    rows = write_rows(tmp_path / "rows.jsonl", {"text": "tide [SEP] quay"})
    assert name in named(pooling(folder, texts=rows, suites=[]), "error")


def test_a_reranker_is_not_lowercased(pooling, tmp_path):
    folder = set_modules(reranker(tmp_path / "model").set(do_lower_case=False), ("Transformer", ""))
    folder.set(SENTENCE_CONFIG, model_type="CrossEncoder")
    folder.set(
        INPUT_CONFIG, transformer_task="sequence-classification", max_seq_length=LIMIT, do_lower_case=True
    )
    assert named(pooling(folder), "error")["lowercasing (ignored)"].proven


def test_a_rerankers_hazards(pooling, tmp_path):
    folder, empty = reranker(tmp_path / "model"), "pair-encoding (empty-document)"
    report = pooling(folder)
    assert report.verdict == "pass" and named(report).keys() == {empty, TOO_LONG, SIDE_IN_REQUEST}
    assert all(each.proven for each in report.findings)
    assert [ids.count(SEP) for ids in ids_of(named(report)[empty])] == [2, 1]
    assert [ids[-1] == SEP for ids in ids_of(named(report)[SIDE_IN_REQUEST])] == [True, False]

    for first, second in (("prompt", "completion"), ("query", "text")):
        pairs = [{first: "tide", second: document} for document in ("quay", "")]
        report = pooling(folder, texts=write_rows(tmp_path / f"{first}.jsonl", *pairs), suites=[])
        assert named(report, "error").keys() == {empty}


def test_a_long_query_with_a_truncation_side_loses_the_document(pool, tmp_path):
    model, quay = resolve_model(reranker(tmp_path / "model")), VOCABULARY.index("quay")
    case = Pooled("tide " * 99, "quay", "/rerank", truncate_prompt_tokens=-1, truncation_side="right")
    sides = (pool.load(name, model, LoadOptions()) for name in ("sentence-transformers", "vllm"))
    assert [quay in side.ask(case).ids for side in sides] == [True, False]


def test_a_pairs_token_types_are_compared(pooling, tmp_path):
    folder, served = reranker(tmp_path / "model"), reranker(tmp_path / "served")
    served.set(model_input_names=["input_ids", "attention_mask"])
    finding = named(pooling(folder, serve_args=f"--tokenizer {served}"), "error")[
        "pair-encoding (token-types)"
    ]
    trained, as_served = finding.witness.sides
    assert trained.ids == as_served.ids and "of type 1" in trained.message["token_type_ids"]


def test_a_classifier_is_compared_with_transformers(pooling, tmp_path):
    report = pooling(classifier(tmp_path / "model"))
    assert report.verdict == "pass" and named(report)[TOO_LONG].witness.case.route == "/classify"
    assert {each.name for each in report.models[0].backends} == {"hf", "hf-pooling", "vllm"}


def test_serve_config_takes_a_classifier(cli, tmp_path):
    ids = [VOCABULARY.index(each) for each in ("[CLS]", "tide", "[SEP]")]
    write_rows(tmp_path / "rows.jsonl", {"input_ids": ids, "label": 1})
    flags = ("--trained=rows.jsonl", "--suite=pooling", "-o", tmp_path / "serve.yaml")
    assert cli.run("serve-config", classifier(tmp_path / "model"), *flags) == 0, cli.output
    assert "It needs no flags" in cli.output


@pytest.mark.parametrize("row", [{"text": "zebrafish"}, {"query": "tide", "document": "zebrafish"}])
def test_a_scan_sends_the_texts_too_and_withholds_them(cli, tmp_path, monkeypatch, row):
    monkeypatch.setenv("CI", "true")
    write_rows(tmp_path / "rows.jsonl", row)
    folder = with_default_prompt(embedder(tmp_path / "model"))
    assert cli.run("scan", folder, "rows.jsonl", "--backend=vllm", "--report=report.json") == 1, cli.output
    assert "embedding-prompt" in cli.output
    assert "zebrafish" not in cli.output + (tmp_path / "report.json").read_text()


def test_a_folder_that_was_copied_without_its_subfolders_does_not_pass(pooling, tmp_path):
    folder = embedder(tmp_path / "model")
    (folder / "1_Pooling/config.json").unlink()
    report = pooling(folder)
    assert report.verdict == "incomplete" and "subfolders" in report.not_run[0].reason


def test_no_code_that_the_folder_names_is_run(pooling, tmp_path):
    folder, mark = embedder(tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w').close()\nclass Module: ...\n")
    report = pooling(set_modules(folder, ("Transformer", ""), ("Pooling", "1_Pooling"), ("own.Module", "")))
    assert report.verdict == "pass" and "input-handling (own-module)" in named(report, "warning")
    report = pooling(set_modules(folder, ("own.Module", ""), ("Pooling", "1_Pooling")))
    assert report.verdict == "incomplete" and "own.Module" in report.not_run[0].reason
    assert not mark.exists()


def test_without_the_extra_a_check_is_incomplete(pooling, pool, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['sentence_transformers'] = None\n")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        lacking = Backend(
            parse_backend("sentence-transformers"), trust_remote_code=False, keep_switches=False
        )
    get = pool._backends.get
    monkeypatch.setattr(
        pool._backends, "get", lambda key, make: lacking if key[0] == lacking.spec.name else get(key, make)
    )
    try:
        report = pooling(
            embedder(tmp_path / "model"), texts=write_rows(tmp_path / "rows.jsonl", {"text": "a"})
        )
    finally:
        lacking.close()
    (entry,) = report.not_run
    assert report.verdict == "incomplete" and "pip install 'sentence-transformers>=6'" in entry.reason
    assert set(entry.suites) == {"pooling", "texts:rows"}


def test_a_flag_that_changes_a_rerankers_input_is_named(pooling, tmp_path):
    folder, template = reranker(tmp_path / "model"), tmp_path / "score.jinja"
    template.write_text("{% for each in messages %}{{ each.role }}: {{ each.content }} {% endfor %}")
    other = reranker(tmp_path / "other").set(do_lower_case=False)
    for flags, name in (
        (f"--chat-template {template}", "template-source (--chat-template)"),
        ("--hf-overrides.use_sep_token false", "loader-routing (--hf-overrides)"),
        (f"--tokenizer {other}", "wrong-tokenizer-served (--tokenizer)"),
    ):
        found = named(pooling(folder, serve_args=flags), "error")
        assert found.keys() == {name} and found[name].proven
    report = pooling(folder.set("config.json", use_sep_token=False))
    assert named(report, "error").keys() == {"pair-encoding (one-text)"}


def test_a_cross_encoder_that_is_not_served_for_reranking(pooling, tmp_path):
    folder = reranker(tmp_path / "model")
    report = pooling(folder, serve_args="--convert embed")
    assert report.verdict == "fail" and "trained as a CrossEncoder" in report.not_run[0].reason
    report = pooling(folder.set("config.json", id2label={"0": "ebb", "1": "flood"}))
    assert report.verdict == "pass" and report.models[0].cells[0].counts.agreed


def test_a_task_or_a_size_in_the_pooler_config(pooling, tmp_path):
    tags, folder = bert(tmp_path / "tags", "BertForTokenClassification"), embedder(tmp_path / "model")
    assert pooling(tags, serve_args="--pooler-config.task token_classify").verdict == "pass"
    report = pooling(folder, serve_args="--pooler-config.task token_embed")
    assert report.verdict == "incomplete" and "Leave `task` out" in report.not_run[0].reason
    report = pooling(folder, serve_args="--pooler-config.dimensions 4")  # It is no Matryoshka model.
    assert named(report, "error").keys() == {"input-handling (--pooler-config)"}


def test_pooling_that_a_server_was_not_asked_does_not_pass(pooling, tmp_path, monkeypatch):
    can = Side.can
    monkeypatch.setattr(Side, "can", lambda side, case: can(side, case) and case.operation != "pooled")
    report = pooling(embedder(tmp_path / "model"), texts=write_rows(tmp_path / "rows.jsonl", {"text": "a"}))
    assert report.verdict == "incomplete"
    assert {name for each in report.not_run for name in each.suites} == {"pooling", "texts:rows"}


def as_adapter(folder, base, task):
    (folder / "config.json").unlink()
    tensors = {f"base_model.model.query.lora_{each}.weight": np.zeros((8, 8), "f") for each in "AB"}
    save_file(tensors, folder / "adapter_model.safetensors")
    lora = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["query"], "task_type": task}
    return folder.set("adapter_config.json", base_model_name_or_path=str(base), **lora)


@pytest.mark.parametrize(("base_of", "errors"), [(embedder, set()), (bert, {"input-handling (type)"})])
def test_an_embedders_adapter_is_pooled_as_its_base_model_says(pooling, tmp_path, base_of, errors):
    adapter = as_adapter(embedder(tmp_path / "adapter"), base_of(tmp_path / "base"), "FEATURE_EXTRACTION")
    report = pooling(adapter)
    assert report.verdict == ("fail" if errors else "pass") and errors <= named(report, "error").keys()


@pytest.mark.parametrize(
    ("own", "of_base", "verdict"),
    [(1, 1, "pass"), (2, 1, "fail"), (1, None, "fail"), (None, 1, "fail"), (1, "absent", "incomplete")],
)
def test_an_embedders_adapter_is_served_with_its_base_models_dense(pooling, tmp_path, own, of_base, verdict):
    def with_dense(name, weight):
        folder = embedder(tmp_path / name)
        if weight is None:
            return folder
        (folder / "2_Dense").mkdir()
        sizes = {"in_features": 8, "out_features": 8, "bias": False}
        folder.set("2_Dense/config.json", activation_function="torch.nn.modules.activation.Tanh", **sizes)
        if weight != "absent":
            save_file({"linear.weight": np.full((8, 8), weight, "f")}, folder / "2_Dense/model.safetensors")
        return set_modules(folder, ("Transformer", ""), ("Pooling", "1_Pooling"), ("Dense", "2_Dense"))

    report = pooling(
        as_adapter(with_dense("adapter", own), with_dense("base", of_base), "FEATURE_EXTRACTION")
    )
    errors = ["input-handling (adapter-dense)"] * (verdict == "fail")
    assert (report.verdict, list(named(report, "error"))) == (verdict, errors)


def test_a_classifiers_adapter_is_checked_as_a_classifier(pooling, cli, copy_of):
    merged = copy_of("tiny").set("config.json", architectures=["LlamaForSequenceClassification"])
    assert cli.run("record", merged, "--suite=edge", "-o", "snapshot.jsonl") == 0, cli.output
    report = pooling(as_adapter(copy_of("tiny"), copy_of("tiny"), "SEQ_CLS"), against="snapshot.jsonl")
    assert [each.status for each in report.models[0].cells if each.suite == "adapter"] == ["pass"]
    assert (report.verdict, report.models[0].model_kind) == ("pass", "classification")


def test_a_language_model_that_ranks(pooling, copy_of):
    folder = copy_of("tiny").set("config.json", max_position_embeddings=128)
    folder.set("tokenizer.json", post_processor=None)
    folder.set_template("{% for each in messages %}{{ each.role }}: {{ each.content }};{% endfor %}")

    def scored_by(*tokens):
        head = {"classifier_from_token": tokens, "method": "from_2_way_softmax"}
        overrides = json.dumps({"architectures": ["LlamaForSequenceClassification"], **head})
        template = str(folder / "chat_template.jinja")
        return pooling(folder, serve_args=["--hf-overrides", overrides, "--chat-template", template])

    report = scored_by("n", "y")
    assert report.verdict == "incomplete" and "CrossEncoder" in report.not_run[0].reason

    set_modules(folder, ("Transformer", ""), ("LogitScore", "1_LogitScore"))
    (folder / "1_LogitScore").mkdir()
    ids, logits = (
        folder.read("tokenizer.json")["model"]["vocab"],
        {"method": "forward", "method_output_name": "logits"},
    )
    folder.set("1_LogitScore/config.json", false_token_id=ids["n"], true_token_id=ids["y"])
    folder.set(SENTENCE_CONFIG, model_type="CrossEncoder")
    folder.set(INPUT_CONFIG, transformer_task="text-generation", module_output_name="causal_logits")
    folder.set(INPUT_CONFIG, modality_config={"text": logits, "message": logits | {"format": "flat"}})
    assert scored_by("n", "y").verdict == "pass"
    assert named(scored_by("y", "n"), "error").keys() == {"input-handling (scoring-tokens)"}
