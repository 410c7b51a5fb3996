"""Runs the manual as a reader does: the tutorial first, and then each other page in a copy of its folder."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner

from parity.cli import commands as parity_command
from tests.manual.pages import PAGES, ROOT, blocks, commands
from tests.releases import sharing

pytestmark = pytest.mark.xdist_group("manual")
TUTORIAL = ROOT / "docs" / "tutorial.md"
# The other pages are for developers, whose commands are those of CI and of the benchmarks.
GUIDES = [
    page for page in PAGES if page.stem not in ("tutorial", "contributing", "performance", "benchmarks")
]

NOT_RUN = {
    r"^pip |--backend (sglang|gigatoken)|hf==|^parity versions": ("it installs or builds"),
    r"smoke": "it needs a GPU",
    r"vllm serve |--backend (http|gguf:)|--ray ": "it is a server, or needs one",
    r"\.parity/FILE\.json|--migrate ": "it needs a file of the reader's",
    r"--suite (images|pooling)": "tests/images and tests/pooling run it, and it would start two more workers",
}
"""These are only parsed, but for `vllm serve`, whose parser takes 15 s to import."""
LONG = r"serve\.yaml|--enable-lora"
"""These each start vLLM's application again, so they run only with PARITY_LONG_TESTS=1."""


def is_run(command):
    left_out = [*NOT_RUN] if os.environ.get("PARITY_LONG_TESTS") else [*NOT_RUN, LONG]
    return not any(re.search(pattern, command.line) for pattern in left_out)


def with_absolute_paths(flags):
    """A shared worker stays in the folder where it started, and vLLM reads these paths there."""
    return re.sub(
        r"[\w./-]+", lambda word: str(Path.cwd() / word[0]) if Path(word[0]).exists() else word[0], flags
    )


def parse(words):
    """Raises unless click takes a `parity` command, and a folder that pip is to install exists."""
    words = words[1:] if "=" in words[0] else words
    if words[0] == "parity":
        command = parity_command.get_command(None, words[1])
        assert command, words
        command.make_context(words[1], list(words[2:]))
    elif words[:2] == ("pip", "install"):
        assert all((ROOT / word.partition("[")[0]).exists() for word in words[2:] if word[0] == ".")


def run_process(line):
    path = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-c", line], env=os.environ | {"PATH": path}, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def run(command):
    """`parity` runs in this process, so that vLLM need not start for each command."""
    if command.words[0] == "parity":
        words = list(command.words[1:])
        if "--serve-args" in words:
            at = words.index("--serve-args") + 1
            words[at] = with_absolute_paths(words[at])
        result = CliRunner().invoke(parity_command, words, catch_exceptions=False)
        exit_code, output = result.exit_code, result.output
    else:
        exit_code, output = run_process(command.line)
    if command.words[0] == "cp":
        # vLLM keeps a tokenizer by its path. A reader's next command starts a new vLLM, and ours does not.
        os.chdir(Path.cwd().rename(f"{Path.cwd()}-edited"))
    assert exit_code == command.exit_code, f"{command.line}\n{output[-4000:]}"
    return output


def follow(page):
    """Returns what the commands that must fail have printed."""
    failures = []
    for block in blocks(page):
        if block.saved_as:
            Path(block.saved_as).write_text(block.text)
        elif block.language == "python" and "parity.swap(" in block.text:
            # A process of its own, since this patches the libraries.
            exit_code, output = run_process(f"python -c {shlex.quote(block.text)}")
            assert exit_code == 0, f"{block.text}\n{output[-4000:]}"
        elif block.language == "python" and not block.quoted_from:
            exec(block.text, {})
        for command in block.commands:
            if is_run(command):
                output = run(command)
                failures += [output] if command.exit_code else []
    return failures


@contextmanager
def working_in(folder, pool, cache):
    with pytest.MonkeyPatch.context() as patch, sharing(pool):
        patch.setattr("parity.cli.fix.Pool", lambda: pool)
        patch.chdir(folder)
        patch.delenv("PARITY_NO_CACHE")
        patch.delenv("PARITY_MODEL_DIR", raising=False)
        patch.setenv("PARITY_CACHE_DIR", str(cache))
        patch.setenv("HF_DATASETS_CACHE", str(cache / "datasets"))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("PYTEST_ADDOPTS", raising=False)
        yield


@pytest.fixture(scope="module")
def after_tutorial(needs_vllm, model_folder, _workers, tmp_path_factory):
    model_folder("smollm2")
    folder = tmp_path_factory.mktemp("manual") / "clone"
    for name in ("examples", "suites/tables"):
        shutil.copytree(ROOT / name, folder / name)
    (folder / ".git").mkdir()
    with working_in(folder, _workers, folder.parent / "cache"):
        (folder.parent / "failure.txt").write_text("".join(follow(TUTORIAL)))
        folder = Path.cwd()
    _workers.forget_models()
    yield folder
    for weights in folder.parent.rglob("*.safetensors"):
        weights.unlink()  # The folders stay, since a shared worker may have started in one.


def test_the_tutorial_catches_the_mistake_and_ends_in_a_release(after_tutorial):
    exit_codes = [command.exit_code for command in commands(TUTORIAL)]
    assert 1 in exit_codes and exit_codes[-1] == 0 and "--gate" in commands(TUTORIAL)[-1].words
    failure = (after_tutorial.parent / "failure.txt").read_text()
    assert "added-token-drift" in failure and "parity fix" in failure


def _link_weights(source, target):
    return (os.link if source.endswith(".safetensors") else shutil.copy2)(source, target)


@pytest.mark.parametrize("page", [page for page in GUIDES if blocks(page)], ids=lambda page: page.stem)
def test_a_page_runs_after_the_tutorial(page, after_tutorial, pool):
    folder = shutil.copytree(after_tutorial, after_tutorial.with_name(page.stem), copy_function=_link_weights)
    with working_in(folder, pool, after_tutorial.parent / "cache"):
        follow(page)


def test_the_readme_shows_the_output_of_the_tutorials_commands():
    shown = re.findall(r"^\$ (.+)", PAGES[0].read_text(), re.MULTILINE)
    assert shown and {tuple(shlex.split(line)) for line in shown} <= {
        each.words for each in commands(TUTORIAL)
    }


def test_every_command_parses():
    found = [command for page in (TUTORIAL, *GUIDES) for command in commands(page)]
    for command in found:
        parse(command.words)
    assert all(any(re.search(pattern, each.line) for each in found) for pattern in NOT_RUN)


def test_a_wrong_flag_is_seen():
    with pytest.raises(click.UsageError):
        parse(("parity", "check", "out/model", "--tides"))


def test_a_workflow_gives_the_action_only_its_inputs():
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    workflows = [block.text for page in PAGES for block in blocks(page) if block.language == "yaml"]
    steps = [step for text in workflows for step in yaml.safe_load(text) if "parity" in step.get("uses", "")]
    assert steps and all(step["with"].keys() <= inputs.keys() for step in steps)


def test_every_block_says_what_it_is():
    """A command in a block of no language would not be run."""
    languages = {block.language for page in (TUTORIAL, *GUIDES) for block in blocks(page)}
    assert languages <= {"sh", "python", "toml", "yaml", "text"}
