import json

import pytest
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from tests.findings import errors
from tests.pooling.models import SENTENCE_CONFIG, bert, embedder, named, reranker, set_modules, write_rows
from tests.weights import save_weights

pytestmark = pytest.mark.usefixtures("needs_vllm")


@pytest.fixture
def faults(check):
    def run(folder, **pooler):
        flags = ["--pooler-config", json.dumps(pooler)] if pooler else []
        report = check(folder, backends=["vllm"], suites=["pooling"], serve_args=flags)
        assert report.verdict == ("fail" if errors(report) else "pass")
        return [(each.rule, each.cause) for each in errors(report)]

    return run


OTHER_TYPE = [("same-pooling", "input-handling")]


def test_a_flag_must_name_the_pooling_of_the_folder(faults, tmp_path):
    folder = embedder(tmp_path / "model")
    assert faults(folder, pooling_type="CLS") == OTHER_TYPE
    assert faults(folder, seq_pooling_type="MEAN") == []
    assert faults(bert(tmp_path / "plain"), pooling_type="MEAN") == []


def test_a_head_is_given_the_token_that_it_was_trained_on(faults, tmp_path):
    folder = reranker(tmp_path / "model")
    assert (faults(folder, pooling_type="CLS"), faults(folder, pooling_type="LAST")) == ([], OTHER_TYPE)


@pytest.fixture
def decoder(copy_of):
    head = {"architectures": ["LlamaForSequenceClassification"], "pad_token_id": 2}
    return copy_of("tiny").set(model_max_length=64).set("config.json", **head)


def test_a_decoder_does_not_pool_by_an_unused_cls_token(faults, decoder):
    decoder.set(cls_token=decoder.read("tokenizer_config.json")["eos_token"])
    assert faults(decoder, pooling_type="LAST") == []


def test_a_head_skips_a_last_token_that_also_pads(faults, decoder):
    tokenizer = Tokenizer.from_file(str(decoder / "tokenizer.json"))
    tokenizer.post_processor = TemplateProcessing("$A end", special_tokens=[("end", 2)])
    tokenizer.save(str(decoder / "tokenizer.json"))
    assert faults(decoder) == OTHER_TYPE
    assert faults(decoder.set("config.json", pad_token_id=0)) == []


def test_a_chat_template_may_end_in_the_pad_token(check, decoder, tmp_path):
    def severity(**data):
        report = check(decoder, backends=["vllm"], suites=["pooling"], **data)
        found = named(report).get("input-handling (ends-in-pad)")
        return found and found.severity

    tokenizer = Tokenizer.from_file(str(decoder / "tokenizer.json"))
    end = tokenizer.id_to_token(2)
    template = "{% for each in messages %}{{ each.content }}" + end + "{% endfor %}"
    decoder.set_template(template)
    row = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
    chats = write_rows(tmp_path / "chats.jsonl", row)
    ids = tokenizer.encode(f"a{end}b{end}", add_special_tokens=False).ids
    trained = write_rows(tmp_path / "trained.jsonl", row | {"input_ids": ids, "label": 1})
    assert (severity(), severity(chats=chats), severity(trained=trained)) == ("warning", "error", "error")
    decoder.set_template(template + ".")
    assert severity(chats=chats) is None


def test_an_embedder_that_lost_its_list_of_modules(faults, tmp_path):
    folder = embedder(tmp_path / "model").set(SENTENCE_CONFIG, prompts={})
    (folder / "modules.json").unlink()
    assert (faults(folder), faults(folder, pooling_type="MEAN")) == (OTHER_TYPE, [])


def test_a_pooling_that_vllm_lacks(faults, tmp_path):
    folder = embedder(tmp_path / "model").set("1_Pooling/config.json", pooling_mode_max_tokens=True)
    assert faults(folder) == OTHER_TYPE
    folder = embedder(tmp_path / "other").set("1_Pooling/config.json", include_prompt=False)
    assert faults(folder.set(SENTENCE_CONFIG, prompts={"query": "query: "})) == [
        ("same-pooling", "embedding-prompt")
    ]


POOLING, DENSE, NORMALIZE = ("Pooling", "1_Pooling"), ("Dense", "2_Dense"), ("Normalize", "3_Normalize")


def with_modules(folder, *modules, activation="activation.Tanh", **dense):
    (folder / "2_Dense").mkdir(exist_ok=True)
    dense |= {"in_features": 8, "out_features": 8, "activation_function": f"torch.nn.modules.{activation}"}
    (folder / "2_Dense/config.json").write_text(json.dumps(dense))
    return set_modules(folder, ("Transformer", ""), *modules)


def test_normalizing_is_compared(faults, tmp_path):
    folder = embedder(tmp_path / "model")
    assert faults(folder, use_activation=True) == []  # It changes no cosine.
    assert faults(folder.set(SENTENCE_CONFIG, similarity_fn_name="dot"), use_activation=True) == OTHER_TYPE
    assert faults(with_modules(folder, POOLING, NORMALIZE), use_activation=False) == OTHER_TYPE


def test_dimensions_are_compared(check, tmp_path):
    folder = embedder(tmp_path / "model").set("config.json", is_matryoshka=True)
    folder.set(SENTENCE_CONFIG, truncate_dim=4)
    for size, severity in (("null", "warning"), (4, None), (2, "error")):
        flags = f"--pooler-config.dimensions {size}"
        report = check(folder, backends=["vllm"], suites=["pooling"], serve_args=flags)
        found = named(report).get("input-handling (dimensions)")
        assert (found and found.severity, report.verdict) == (severity, "fail" if size == 2 else "pass")


@pytest.mark.parametrize(
    ("modules", "dense", "found"),
    [
        ((POOLING, DENSE, ("Dropout", "3_Dropout"), NORMALIZE), {}, []),
        ((POOLING, ("LayerNorm", "2_LayerNorm")), {}, OTHER_TYPE),
        ((POOLING, NORMALIZE, DENSE), {}, OTHER_TYPE),
        ((POOLING, ("Dense", "4_Dense")), {}, OTHER_TYPE),
        ((POOLING, DENSE), {"use_residual": True}, OTHER_TYPE),
        ((POOLING, DENSE), {"activation": "activation.ELU"}, OTHER_TYPE),
    ],
    ids=["usual", "unknown", "order", "lost", "residual", "activation"],
)
def test_a_module_that_vllm_does_not_apply(faults, tmp_path, modules, dense, found):
    assert faults(with_modules(embedder(tmp_path / "model"), *modules, **dense)) == found


def test_a_dense_module_that_lost_its_weights(faults, tmp_path):
    folder = with_modules(embedder(tmp_path / "model"), POOLING, DENSE)
    save_weights(folder.path, {"embeddings.word_embeddings.weight": folder.read("config.json")["vocab_size"]})
    assert faults(folder) == OTHER_TYPE
    save_weights(folder / "2_Dense", {"linear.weight": 8})
    assert faults(folder) == []
