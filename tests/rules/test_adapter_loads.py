import shutil
import zipfile

import pytest

from parity.report.finding import KEY_OF_LOST_WEIGHTS
from tests.agents import agent_model, as_adapter, errors, record, row
from tests.folders import Folder
from tests.weights import INPUT, matrix, save_weights

LORA = "--enable-lora --lora-modules a={0}"
NO_WEIGHTS = "adapter-loads: weights-mismatch (weights)"
OWN_TOKENIZER = LORA + " --tokenizer {0} --chat-template {0}/chat_template.jinja"


@pytest.fixture
def serve(check, needs_vllm):
    def run(adapter, flags="", suites=()):
        return check(adapter, backends=["vllm"], suites=suites, serve_args=flags.format(adapter))

    return run


@pytest.fixture
def adapter(tiny_model, tmp_path):
    return lambda *tensors, **config: as_adapter(
        Folder(tiny_model, tmp_path / "a"), tiny_model, tensors, **config
    )


def test_an_adapter_passes_with_its_own_tokenizer_and_template(serve, tiny_model, tmp_path):
    folder = agent_model(tiny_model, tmp_path / "a").add_token("<|done|>", special=True)
    adapter = as_adapter(folder.set(eos_token="<|done|>"), tiny_model)
    assert serve(adapter, OWN_TOKENIZER, ["chat"]).verdict == "pass"
    assert serve(adapter, f"{OWN_TOKENIZER} --model {tiny_model}").verdict == "pass"
    for flags in (LORA, OWN_TOKENIZER.replace("--tokenizer {0}", "")):
        assert "wrong-tokenizer-served" in " ".join(errors(serve(adapter, flags)))


def test_flags_that_no_vllm_ran_with_excuse_nothing(check, tiny_model, tmp_path):
    adapter = as_adapter(agent_model(tiny_model, tmp_path / "a"), tiny_model)
    assert check(adapter, suites=["invariants"], serve_args=OWN_TOKENIZER.format(adapter)).verdict == "fail"


@pytest.mark.parametrize("flags", ["", OWN_TOKENIZER])
def test_new_ids_outside_the_base_models_embedding_need_merging(serve, copy_of, tiny_model, tmp_path, flags):
    base = copy_of("tiny").set("config.json", vocab_size=422)
    report = serve(as_adapter(agent_model(tiny_model, tmp_path / "a"), base), flags)
    assert "adapter-loads: weights-mismatch (new-ids)" in errors(report)
    assert not any("--tokenizer" in each.fix for each in report.findings if each.blocks)


@pytest.mark.parametrize(
    ("tensors", "config"),
    [
        ([INPUT], {"modules_to_save": ["embed_tokens"]}),
        (["model.embed_tokens.token_adapter.trainable_tokens_delta"], {}),
        ([], {"use_dora": True}),
        ([], {"peft_type": "IA3"}),
    ],
)
def test_what_vllm_refuses_must_be_merged(serve, adapter, tensors, config):
    report = serve(adapter(*tensors, **config), LORA)
    assert errors(report) == ["adapter-loads: weights-mismatch (refused)"]
    assert "must be merged" in report.findings[0].summary


@pytest.mark.parametrize(
    ("flags", "lacking"),
    [
        ("", []),
        (LORA + " --max-lora-rank 32", []),
        (LORA, ["max-lora-rank"]),
        ("--lora-modules a={0} --max-lora-rank 64", ["enable-lora"]),
        ("--enable-lora --max-lora-rank 32", ["lora-modules"]),
        ("--enable-lora --max-lora-rank 32 --lora-modules a={0}/..", ["lora-modules"]),
    ],
)
def test_the_flags_must_load_this_adapter(serve, adapter, flags, lacking):
    assert errors(serve(adapter(r=32), flags)) == [
        f"adapter-loads: loader-routing ({each})" for each in lacking
    ]


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("", "enable-lora-embedding-modules"),
        ("--enable-lora-embedding-modules", None),
        ("--lora-target-modules qkv_proj embed_tokens", None),
        ("--lora-target-modules o_proj embed_tokens", "lora-target-modules"),
        ("--enable-lora-embedding-modules --served-model-name a", "name"),
        ("a=other --enable-lora-embedding-modules", "name"),
    ],
)
def test_the_flags_must_serve_each_layer_under_a_name_of_its_own(serve, adapter, flags, fault):
    report = serve(adapter("model.embed_tokens.lora_embedding_A"), f"{LORA} {flags}")
    assert errors(report) == ([f"adapter-loads: loader-routing ({fault})"] if fault else [])


def test_an_architecture_that_takes_no_adapters_must_be_merged(serve, copy_of, tiny_model, tmp_path):
    base = copy_of("tiny").set("config.json", architectures=["GPT2LMHeadModel"])
    report = serve(as_adapter(Folder(tiny_model, tmp_path / "a"), base), LORA)
    assert errors(report) == ["adapter-loads: weights-mismatch (refused)"]


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_an_adapter_needs_its_weights(serve, adapter, has_tokenizer):
    folder = adapter()
    for path in () if has_tokenizer else list(folder.path.iterdir()):
        if not path.name.startswith("adapter"):
            path.unlink()
    path, pickled = folder / "adapter_model.safetensors", folder / "adapter_model.bin"
    whole, hollow = path.read_bytes(), save_weights(folder.path, {"lora_A.weight": 0}, path.name).read_bytes()
    for content in (b"", b"version https://git-lfs.github.com/spec/v1\n", whole[:-1], hollow):
        path.write_bytes(content)
        assert errors(serve(folder, LORA)) == [NO_WEIGHTS]
    path.unlink()
    assert errors(serve(folder)) == [NO_WEIGHTS]
    with zipfile.ZipFile(pickled, "w") as archive:  # As torch.save writes it.
        archive.writestr("data.pkl", "")
    assert serve(folder, LORA).verdict == "pass"
    pickled.write_bytes(pickled.read_bytes()[:40])
    assert errors(serve(folder, LORA)) == [NO_WEIGHTS]


def test_lost_weights_are_noticed_without_vllm(cli, adapter):
    folder = adapter()
    assert cli.release(folder) == (0, 0)
    (folder / "adapter_model.safetensors").unlink()
    assert cli.gate(folder) == 1 and "has no adapter_model.safetensors" in cli.output
    assert cli.release(folder) == (1, 1) and errors(cli.report) == [NO_WEIGHTS]
    assert "vLLM cannot load the adapter" not in cli.output  # The gate knows the check's finding for it.
    assert [each.key for each in cli.report.findings if each.blocks] == [KEY_OF_LOST_WEIGHTS]


def test_a_copy_needs_no_tokenizer_but_then_the_same_weights(serve, adapter, tmp_path):
    folder, copy = adapter(), tmp_path / "served"
    shutil.copytree(folder.path, copy, ignore=shutil.ignore_patterns("tokenizer*", "*.jinja"))
    assert serve(folder, LORA.format(copy)).verdict == "pass"
    save_weights(copy, {"lora_A.weight": 8}, "adapter_model.safetensors")
    assert errors(serve(folder, LORA.format(copy))) == ["adapter-loads: loader-routing (lora-modules)"]


def test_the_copy_that_is_served_needs_the_weights_too(cli, serve, adapter, tmp_path):
    folder = adapter()
    flags = LORA.format(copy := shutil.copytree(folder.path, tmp_path / "served"))
    check = ("check", folder, "--backend=vllm", "--suite=invariants", "--report=report.json")
    assert cli.run(*check, "--serve-args", flags) == 0 and cli.gate(folder, "--serve-args", flags) == 0
    (copy / "adapter_model.safetensors").unlink()
    assert cli.gate(folder, "--serve-args", flags) == 1 and "has no adapter_model" in cli.output
    assert errors(serve(folder, flags)) == [NO_WEIGHTS]


@pytest.mark.parametrize(
    ("config", "faults"),
    [
        ({}, []),
        ({"target_modules": ["q_proj", "lm_head"]}, ["loader-routing (enable-lora-embedding-modules)"]),
        ({"trainable_token_indices": [3]}, ["weights-mismatch (refused)"]),
    ],
)
def test_an_adapter_from_the_hub_is_judged_by_its_config(
    serve, adapter, monkeypatch, tmp_path, config, faults
):
    (tmp_path / "mirror" / "org").mkdir(parents=True)
    folder = adapter(**config).path.rename(tmp_path / "mirror" / "org" / "lora")
    copy = shutil.copytree(folder, tmp_path / "served")
    (folder / "adapter_model.safetensors").unlink()
    monkeypatch.setenv("PARITY_MODEL_DIR", str(tmp_path / "mirror"))
    report = serve("org/lora", f"--enable-lora --lora-modules a={copy}")
    assert errors(report) == [f"adapter-loads: {each}" for each in faults]
    assert report.verdict == ("fail" if faults else "pass")
    shutil.rmtree(copy)
    assert serve("org/lora", "--enable-lora --lora-modules a=org/lora").verdict != "pass"


@pytest.mark.parametrize(
    ("flags", "lacking"),
    [
        ("--max-lora-cls-labels 8", ["convert"]),
        ("--convert classify --max-lora-cls-labels 7", ["max-lora-cls-labels"]),
        ("--convert classify", ["max-lora-cls-labels"]),
        ("--convert classify --max-lora-cls-labels 8", []),
        ("--convert classify --hf-overrides.num_labels 8", []),
    ],
)
def test_a_classifiers_adapter_needs_a_head_with_room_for_its_labels(serve, adapter, flags, lacking):
    report = serve(adapter("score.weight", task_type="SEQ_CLS"), f"{LORA} {flags}")
    assert errors(report) == [f"adapter-loads: loader-routing ({each})" for each in lacking]


@pytest.mark.parametrize(("head", "fault"), [((), "no-head"), (["classifier.weight"], "other-head")])
def test_a_classifiers_adapter_must_bring_a_head_that_vllm_has_a_place_for(serve, adapter, head, fault):
    report = serve(adapter(*head), f"{LORA} --convert classify --max-lora-cls-labels 8")
    assert errors(report) == [f"adapter-loads: weights-mismatch ({fault})"]


def test_an_adapter_that_classifies_tokens_is_not_served_on_a_language_model(serve, adapter):
    report = serve(adapter("score.weight", task_type="TOKEN_CLS"), f"{LORA} --max-lora-cls-labels 8")
    assert errors(report) == ["adapter-loads: weights-mismatch (token-head)"]


def test_a_learned_prompt_is_not_told_to_merge(serve, adapter):
    report = serve(adapter(peft_type="PROMPT_TUNING", num_virtual_tokens=2), LORA)
    assert "cannot merge" in report.findings[0].summary


def test_an_adapter_need_not_carry_the_pad_id_that_the_trainer_gave_its_config(
    cli, serve, tiny_model, tmp_path
):
    live = Folder(tiny_model, tmp_path / "a").set(pad_token="<|end|>")
    live.set("config.json", pad_token_id=1).set("generation_config.json", pad_token_id=1)
    assert errors(serve(as_adapter(record(cli, live, [row(live)]), tiny_model), LORA)) == []


@pytest.mark.parametrize("writes_it", [False, True])
def test_the_base_models_eos_may_still_stop_an_adapter_that_never_writes_it(
    cli, serve, tiny_model, tmp_path, writes_it
):
    live = Folder(tiny_model, tmp_path / "a").add_token("<|done|>", special=True).set(eos_token="<|done|>")
    live.set("config.json", eos_token_id=420).set("generation_config.json", eos_token_id=420)
    if writes_it:
        template = live / "chat_template.jinja"
        template.write_text(template.read_text().replace("{{- eos_token", "{{- '<|end|>' + eos_token"))
    adapter = as_adapter(record(cli, live, [row(live)]), tiny_model)
    found = errors(serve(adapter, OWN_TOKENIZER, ["invariants"]))
    assert any("eos-pad-drift" in each for each in found) if writes_it else found == []


def test_an_adapter_of_a_deeper_model_does_not_fit(serve, adapter):
    report = serve(adapter("model.layers.1.self_attn.q_proj.lora_A.weight"), LORA)
    assert errors(report) == ["adapter-loads: weights-mismatch (other-depth)"]


def test_an_adapter_of_a_compiled_model_fits_no_layer(serve, adapter):
    report = serve(adapter("_orig_mod.model.layers.0.self_attn.v_proj.lora_A.weight"), LORA)
    assert errors(report) == ["adapter-loads: weights-mismatch (compiled-names)"]


@pytest.mark.parametrize(
    ("prefix", "width", "key"),
    [
        ("", 64, "other-names"),
        ("module.model.", 64, "other-names"),
        ("model._fsdp_wrapped_module.", 64, "other-names"),
        ("model.", 128, "other-size"),
        ("base_model.model.model.", 64, None),  # vLLM takes off each prefix that get_peft_model adds.
    ],
)
def test_an_adapter_must_fit_the_layers_of_its_base_model(serve, adapter, prefix, width, key):
    folder, layer = adapter(), f"base_model.model.{prefix}layers.0.self_attn.q_proj"
    tensors = {f"{layer}.lora_A.weight": matrix(8, width), f"{layer}.lora_B.weight": matrix(width, 8)}
    save_weights(folder.path, tensors, "adapter_model.safetensors")
    assert errors(serve(folder, LORA)) == ([f"adapter-loads: weights-mismatch ({key})"] if key else [])
