"""A model's kind, what it decides, and the files that are hashed for it."""

import json
from types import SimpleNamespace

import pytest

from parity.backends import parse_backend
from parity.backends.serve_args import ServeFlags, read_serve_flags, split_serve_args
from parity.backends.served_kind import served_kind
from parity.errors import InputError
from parity.models import resolve_model
from parity.models.kind import POOLING, model_kind
from parity.run.pooling import pooling_reference
from tests.pooling import libraries
from tests.pooling.models import as_embedder, bert, classifier, embedder, reranker, set_modules

AS_RERANKER = {"architectures": ["LlamaForSequenceClassification"], "num_labels": 1}


def kind_of(folder, flags=""):
    return served_kind(resolve_model(folder), read_serve_flags(split_serve_args(flags)), ServeFlags())


def test_the_kind_is_the_one_that_vllm_resolves(oracle, copy_of, model_folder, tmp_path):
    llama, vision = copy_of("tiny"), model_folder("HuggingFaceTB/SmolVLM-256M-Instruct")
    ranks = reranker(tmp_path / "reranker")
    cases = [
        (llama, {}, "text"),
        (llama, {"runner": "pooling"}, "embedding"),
        (llama, {"convert": "classify"}, "classification"),
        (llama, {"hf_overrides": AS_RERANKER}, "reranking"),
        (decoder := as_embedder(copy_of("tiny")), {}, "embedding"),
        (decoder, {"runner": "generate"}, "text"),
        (set_modules(copy_of("tiny"), ("Transformer", "")), {}, "text"),
        (bert(tmp_path / "bert"), {}, "embedding"),
        (ranks, {}, "reranking"),
        (ranks, {"runner": "pooling"}, "reranking"),
        (classifier(tmp_path / "classifier"), {}, "classification"),
        (vision, {}, "vision"),
        (vision, {"language_model_only": True}, "text"),
        (vision, {"limit_mm_per_prompt": {"image": 0}}, "text"),
    ]
    for folder, options, kind in cases:
        flags = []
        for name, value in options.items():
            flags += [f"--{name}", *([] if value is True else [json.dumps(value).strip('"')])]
        assert kind_of(folder, flags) == oracle.run(libraries.kind_in_vllm, folder, options) == kind, options


def test_each_architecture_of_vllm_gets_its_runner(oracle, tiny_model):
    tables, model = oracle.run(libraries.architectures_in_vllm), resolve_model(tiny_model)
    generating = {*tables.pop("TEXT_GENERATION"), *tables.pop("MULTIMODAL")}
    kinds = {
        name: model_kind(model, overrides={"architectures": [name]})
        for name in generating.union(*tables.values())
    }
    assert len(kinds) > 200
    assert {name for name, kind in kinds.items() if kind in POOLING} == kinds.keys() - generating
    classifiers = {*tables["SEQUENCE_CLASSIFICATION"], *tables["TOKEN_CLASSIFICATION"]}
    assert {name for name, kind in kinds.items() if kind == "classification"} == classifiers


@pytest.mark.parametrize(
    "flags", ["--runner=pooling", "--runn pooling", "--hf-overrides.architectures+ LlamaModel"]
)
def test_a_flag_counts_in_any_spelling(tiny_model, flags):
    assert kind_of(tiny_model, flags) == "embedding"


def test_a_text_model_plans_no_pooling_and_starts_no_further_worker(check, tiny_model, pool):
    started = len(pool._backends.values())
    report = check(tiny_model, suites=["pooling", "streaming"], backends=["tokenizers"])
    assert [cell.status for cell in report.models[0].cells] == ["pass", "not-applicable"]
    names = {backend.spec.name for backend in pool._backends.values()[started:]}
    assert report.models[0].model_kind == "text" and names <= {"hf", "tokenizers"}


def test_training_runs_on_the_release_that_the_reference_names(tmp_path):
    sides = SimpleNamespace(load=lambda name, reference: SimpleNamespace(name=name, refusal=None))
    files = SimpleNamespace(model=resolve_model(str(embedder(tmp_path / "model"))), kind=lambda: "embedding")
    session = SimpleNamespace(sides=sides, files=files, target=SimpleNamespace(reference="hf==4.57.6"))
    spec = parse_backend(pooling_reference(session).name)
    assert spec.pin == parse_backend("hf==4.57.6").pin
    assert spec.how_to_install("sentence_transformers").endswith(
        " sentence-transformers transformers==4.57.6`"
    )


def test_an_embedder_is_asked_nothing_about_generation(check, copy_of):
    folder = as_embedder(
        copy_of("tiny").set(pad_token=copy_of("tiny").read("tokenizer_config.json")["eos_token"])
    )
    report = check(folder, backends=["tokenizers"])
    cells = report.models[0].cells
    assert not {"chat", "turns", "streaming", "tabular"} & {cell.suite for cell in cells}
    assert not any("stream" in cell.operations for cell in cells)
    assert report.verdict == "pass" and "own-pad" not in {each.rule for each in report.findings}


def test_every_file_that_decides_the_input_is_hashed(tmp_path):
    folder = embedder(tmp_path / "model")
    set_modules(folder, ("Transformer", ""), ("Pooling", "1_Pooling"), ("Dense", "head"))
    read = [
        *("config_sentence_transformers.json", "video_preprocessor_config.json", "processor_config.json"),
        *("head/config.json", "query_0_Transformer/tokenizer_config.json", "qformer_tokenizer/vocab.txt"),
    ]
    unread = ["checkpoint-5/config.json", "onnx/config.json", "head/model.safetensors", "eval/results.json"]
    for name in read + unread:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    hashed = resolve_model(folder).digests()
    assert {*read, "1_Pooling/config.json", "sentence_bert_config.json"} <= hashed.keys()
    assert not hashed.keys() & set(unread)


@pytest.mark.parametrize("content", ["{}", "[]", "[1]", '[{"type": "a"}]'])
def test_a_damaged_list_of_modules_is_named(tmp_path, content):
    folder = embedder(tmp_path / "model")
    (folder / "modules.json").write_text(content)
    with pytest.raises(InputError, match=r"modules\.json is no list of modules"):
        resolve_model(folder)
