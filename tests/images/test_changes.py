"""A processor that is not the baseline's."""

import os

import pytest

from tests.findings import finding_of, only_error
from tests.folders import Folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("images")]
CONFIG = "preprocessor_config.json"


@pytest.mark.parametrize(
    ("key", "value"), [("size", {"longest_edge": 32}), ("image_mean", [0.4, 0.4, 0.4]), ("resample", 2)]
)
def test_a_changed_setting_is_an_error(diff, small_source, small, key, value):
    finding = only_error(diff(small_source, small.set(CONFIG, **{key: value})))
    assert (finding.cause, f"{key} was" in finding.summary, finding.proven) == (
        "image-processing",
        True,
        True,
    )


def test_an_edit_of_the_processors_template_is_an_error(diff, small_source, small):
    small.set("chat_template.json", chat_template=small.template.replace("'Assistant:'", "'Answer:'"))
    finding = finding_of(diff(small_source, small), "template-source", "different chat templates")
    assert (finding.severity, finding.proven) == ("error", True)


def test_an_edit_of_the_tokenizers_template_alone_does_not_pass(diff, small_source, small):
    """vLLM takes that one for a request with tools."""
    small.set(chat_template=small.template.replace("'Assistant:'", "'Answer:'"))
    assert diff(small_source, small).verdict != "pass"


def test_settings_that_were_only_moved_pass(diff, small_source, small):
    """transformers 5 saves them so."""
    small.set("processor_config.json", image_processor=small.read(CONFIG)).set_template(small.template)
    for name in (CONFIG, "chat_template.json"):
        (small / name).unlink()
    assert diff(small_source, small).verdict == "pass"


def test_without_pillow_the_check_is_incomplete(command, small_source, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(dict.fromkeys(['PIL', 'torch', 'torchvision']))"
    )
    done = command("diff", small_source, small_source, PYTHONPATH=os.fspath(tmp_path))
    assert "INCOMPLETE" in done.stdout
    assert "pip install 'pillow>=10'" in " ".join(done.stdout.split())


@pytest.mark.parametrize("flags", ["", "--runner pooling"])
def test_a_processor_that_no_chat_reaches_does_not_change_unseen(check, small, tmp_path, flags):
    if not flags:
        (small / "chat_template.json").unlink()
        small.set(chat_template=None)
    new = Folder(small.path, tmp_path / "new")
    options = {"base": str(small), "backends": ["vllm"] * bool(flags), "suites": ["invariants"]}
    assert check(new, serve_args=flags, **options).verdict == "pass"
    new.set(CONFIG, size={"longest_edge": 32})
    assert check(new, serve_args=flags, **options).verdict == "incomplete"


def test_images_that_were_not_compared_do_not_pass(check, small, needs_vllm):
    flags = ["--runner", "pooling", "--mm-processor-kwargs", '{"do_image_splitting": false}']
    report = check(small, backends=["vllm"], suites=["pooling"], serve_args=flags)
    assert report.verdict == "incomplete" and "only its texts" in str(report.not_run)
    (small / "chat_template.json").unlink()
    report = check(small.set(chat_template=None), backends=["vllm"], suites=["images", "edge"])
    assert report.verdict == "incomplete" and "no image was compared" in str(report.not_run)
