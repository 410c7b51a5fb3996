"""A processor that is not the baseline's."""

import os

import pytest

from tests.findings import finding_of, only_error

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
    assert "pip install 'Pillow>=10'" in " ".join(done.stdout.split())
