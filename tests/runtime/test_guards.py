import json

import pytest
from transformers import AutoTokenizer

import parity


def load(folder, **options):
    return AutoTokenizer.from_pretrained(str(folder), **options)


@pytest.mark.parametrize("name", ["tinyllama", "mistral", "smollm3"])
def test_the_same_tokenizer_passes_on_our_core_too(model_folder, name):
    trained = load(model_folder(name))
    assert parity.require_parity(trained, parity.swap(trained), texts=["my prompt"]) is None


def _drop_merges_of_a_rare_word(folder):
    with folder.editing() as document:
        model = document["model"]
        model["merges"] = [each for each in model["merges"] if "".join(each) != "▁Wikipedia"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: folder.set(eos_token="</s>", legacy=True), r"the IDs of .*<unk>.*at position \d+"),
        (lambda folder: folder.add_token("<plan>"), '"<plan>" is missing in training and 32000 in serving'),
        (lambda folder: folder.set_template("{{ messages[0].content }}"), "its chat template"),
        (
            lambda folder: folder.set_template(folder.template.replace("<|system|>", "<|sys|>")),
            "its chat template",
        ),
        (_drop_merges_of_a_rare_word, "its merges"),
    ],
)
def test_the_first_divergence_is_raised(model_folder, copy_of, damage, words):
    folder = copy_of("tinyllama")
    damage(folder)
    with pytest.raises(parity.ParityError, match=words):
        parity.require_parity(load(model_folder("tinyllama")), load(folder))


def test_special_ids_are_compared(model_folder):
    with pytest.raises(parity.ParityError, match="EOS ID: 2 in training and 0 in serving"):
        parity.require_parity(
            load(model_folder("smollm2")), load(model_folder("smollm2"), eos_token="<|endoftext|>")
        )


@pytest.mark.parametrize("served", [None, "a/name", object()])
def test_what_cannot_be_checked_raises(model_folder, served):
    with pytest.raises(parity.ParityError, match="Cannot compare"):
        parity.require_parity(load(model_folder("smollm2")), served)


def _edit_profile(folder):
    manifest = json.loads((folder / "parity_artifact.json").read_text())
    manifest["profile"]["add_eos"] = True
    (folder / "parity_artifact.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "alter",
    [
        lambda folder: (folder / "tokenizer" / "chat_template.jinja").write_text("x"),
        lambda folder: (folder / "tokenizer" / "chat_template.jinja").unlink(),
        lambda folder: (folder / "tokenizer" / "config.json").write_text("{}"),
        _edit_profile,
    ],
)
def test_an_altered_artifact_does_not_load(model_folder, tmp_path, alter):
    trained = load(model_folder("smollm2"))
    folder = parity.save_artifact(trained, tmp_path / "artifact")
    artifact = parity.load_artifact(folder)
    assert artifact.profile.eos_token == "<|im_end|>"
    parity.require_parity(trained, artifact)
    alter(folder)
    with pytest.raises(parity.ParityError, match="was altered"):
        parity.load_artifact(folder)


def test_saving_replaces_an_artifact_and_nothing_else(model_folder, tmp_path, check):
    trained = load(model_folder("smollm2"))
    for _ in range(2):
        folder = parity.save_artifact(trained, tmp_path / "artifact")
    assert "tokenizer/tokenizer.json" in check(folder, suites=["invariants"]).models[0].files
    (folder / "weights.bin").touch()
    with pytest.raises(parity.ParityError, match="holds other files"):
        parity.save_artifact(trained, folder)


def test_a_template_that_refuses_our_chat_on_both_sides_agrees(copy_of, model_folder):
    strict = copy_of("smollm2").set_template("{{ raise_exception('start with a system message') }}")
    assert parity.require_parity(load(strict), load(strict)) is None
    with pytest.raises(parity.ParityError, match="only the served tokenizer refuses"):
        parity.require_parity(load(model_folder("smollm2")), load(strict))


def test_the_artifacts_folder_is_never_renamed(model_folder, tmp_path):
    """It may be a mount point."""
    before = tmp_path.stat().st_ino
    parity.save_artifact(load(model_folder("smollm2")), tmp_path)
    assert tmp_path.stat().st_ino == before and len(list(tmp_path.iterdir())) == 2


def test_an_artifacts_own_tokenizer_class_loads_only_when_trusted(copy_of, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder = copy_of("tiny").set(
        auto_map={"AutoTokenizer": [None, "own.OwnTokenizer"]}, tokenizer_class="OwnTokenizer"
    )
    (folder / "own.py").write_text(
        "from transformers import PreTrainedTokenizerFast as Fast\nclass OwnTokenizer(Fast): pass\n"
    )
    artifact = parity.save_artifact(load(folder, trust_remote_code=True), tmp_path / "artifact")
    for _ in range(2):  # Loading must leave nothing in the artifact that changes its digest.
        assert (
            type(parity.load_artifact(artifact, trust_remote_code=True).tokenizer).__name__ == "OwnTokenizer"
        )
    with pytest.raises(ValueError, match="trust_remote_code"):
        parity.load_artifact(artifact)
