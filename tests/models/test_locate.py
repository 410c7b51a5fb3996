import resource
import shutil

import huggingface_hub
import pytest
from huggingface_hub.hf_api import RepoSibling

import parity
from conftest import SMALL_MODELS
from parity.errors import ModelUnavailableError
from parity.models import resolve_model
from tests.folders import Folder


def test_a_hub_model_has_the_same_files_when_the_hub_is_out_of_reach(model_folder, monkeypatch, tmp_path):
    """No model that can be had here lists Mistral's weights, so the listing is given one."""
    model_folder("smollm2")
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("PARITY_MODEL_DIR", raising=False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "of the hub"))
    real = huggingface_hub.HfApi.model_info

    def with_weights(*arguments, **options):
        info = real(*arguments, **options)
        info.siblings.append(RepoSibling("consolidated.safetensors"))
        return info

    def unreachable(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", with_weights)
    online = resolve_model(SMALL_MODELS["smollm2"])
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", unreachable)
    offline = resolve_model(SMALL_MODELS["smollm2"])
    assert offline.may_be_stale and offline.digests() == online.digests()
    assert "consolidated.safetensors" in offline.files

    shutil.rmtree(tmp_path / "hub")  # As in a CI job that restores only the hub's cache.
    assert resolve_model(online.name).digests() == online.digests()

    # With no list, nothing tells which tokenizer vLLM would choose, until the weights are there.
    (online.folder / "tekken.json").write_text("{}")
    listed = online.folder.parents[1] / ".parity" / online.revision
    listed.write_bytes(listed.read_bytes()[:9])
    with pytest.raises(ModelUnavailableError, match="Cannot get the names"):
        resolve_model(online.name)
    (online.folder / "model.safetensors").touch()
    assert resolve_model(online.name).weights == ("model.safetensors",)


def test_a_full_disk_and_a_damaged_list_of_weights_stop_no_hub_model(model_folder, monkeypatch, tmp_path):
    model_folder("smollm2")
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("PARITY_MODEL_DIR", raising=False)
    first, limits = resolve_model(SMALL_MODELS["smollm2"]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        on_a_full_disk = resolve_model(first.name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert on_a_full_disk.digests() == first.digests()

    (tmp_path / "hub").mkdir(exist_ok=True)
    (tmp_path / "hub" / first.folder.name).write_bytes(bytes(range(128, 256)))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert resolve_model(first.name).digests() == first.digests()


def test_a_folder_that_is_named_like_a_hub_id_is_not_read_for_a_revision(model_folder, monkeypatch, tmp_path):
    """A trainer that pushes to the hub often saves under the repository's name."""
    monkeypatch.chdir(tmp_path)
    name = SMALL_MODELS["smollm2"]
    model = Folder(model_folder("smollm2"), tmp_path / name)
    model.set_template(model.template.replace("named SmolLM", "named Bob"))
    report = parity.check(name, ["hf"], base=f"{name}@main", suites=["baseline"])
    assert report.verdict == "fail"
    assert any(each.cause == "template-source" and each.blocks for each in report.findings)
