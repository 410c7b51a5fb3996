"""Real releases of transformers, as backends and in `parity versions`. `make versions` tries them all."""

import json
import re
import threading

import pytest
from packaging.version import Version

from parity.backends.environments import Lease, Pin, kept_environments
from parity.backends.installer import Installer
from parity.run import Target
from parity.run.versions import with_arguments_served
from tests.findings import only_error

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("versions")]
SECRET = "Quokka"


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def smollm2(model_folder):
    return model_folder("smollm2")


@pytest.fixture(scope="module")
def olmo(model_folder):
    return model_folder("allenai/OLMo-2-0425-1B-Instruct")


@pytest.fixture
def parity(run_cli, shared_cache, monkeypatch):
    """The command, with environments that this file's tests share."""
    monkeypatch.setenv("PARITY_CACHE_DIR", str(shared_cache))
    return run_cli


def only_releases(monkeypatch, *versions):
    monkeypatch.setattr(Installer, "releases", lambda *_: list(map(Version, versions)))


def results(table):
    return dict(re.findall(r"(?m)^  (\d\S+) +(\w+(?: \w+)?)", table))


def test_a_change_that_comes_and_goes_is_found(parity, monkeypatch, olmo):
    only_releases(monkeypatch, "5.6.0", "5.6.99", "5.13.0")
    done = parity("versions", olmo, "--of=transformers", "--from=4.57.6", "--suite=chat")
    expected = {"4.57.6": "first", "5.6.0": "IDs change", "5.6.99": "not run", "5.13.0": "IDs change"}
    assert done.exit_code == 1 and results(done.stdout) == expected
    assert "differ from 5.6.0, and all agree with 4.57.6 again" in done.stdout
    assert "transformers 5.6.0 replaces the pre-tokenizer" in done.stdout
    assert done.stdout.count("  input  ") >= 2 and "Not compared in full: 5.6.99." in done.stdout


def test_a_release_from_before_clocks_and_prefills_is_compared(parity, smollm2):
    done = parity("check", smollm2, "--reference=hf==4.40.2", "--backend=hf==4.57.6", "--suite=chat")
    assert done.exit_code == 0, done.output


def test_a_second_run_installs_nothing(parity, monkeypatch, tiny_model):
    only_releases(monkeypatch, "5.13.0")
    for version in ("5.6.0", "5.13.0"):
        Lease(Pin("hf", Version(version)), threading.Event()).close()
    monkeypatch.setattr(Installer, "install", lambda *_: pytest.fail("it installs again"))
    second = parity("versions", tiny_model, "--from=5.6.0", "--suite=chat")
    assert second.exit_code == 0 and "every release is installed already" in second.stderr
    assert results(second.stdout) == {"5.6.0": "first", "5.13.0": "same"}


def test_it_takes_the_users_data_and_withholds_it_in_ci(parity, monkeypatch, smollm2, tmp_path):
    only_releases(monkeypatch, "5.6.0")
    rows = [{"messages": [{"role": "user", "content": text}]} for text in (SECRET, f"{SECRET}:\n\n7. Look")]
    (tmp_path / "own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setenv("CI", "true")
    done = parity("versions", smollm2, "--from=4.57.6", "--chats=own.jsonl", "--suite=chats:own")
    assert done.exit_code == 1 and "1 of 2 cases differ" in done.stdout and "own.jsonl, line 2" in done.stdout
    assert SECRET not in done.output and "\\n7" not in done.output


def test_a_finding_names_both_versions_and_its_file_installs_nothing(parity, smollm2, tmp_path, monkeypatch):
    done = parity("check", smollm2, "--reference=hf==4.57.6", "--backend=hf==5.6.0", "--suite=edge", "-v")
    assert done.exit_code == 1 and "the other hf" not in done.stdout
    assert (
        "transformers 5.6.0 replaces the pre-tokenizer that tokenizer.json declares, "
        "and transformers 4.57.6 keeps it"
    ) in done.stdout
    assert "transformers 4.57.6 gives the same result as transformers 5.6.0" in done.stdout
    (repro,) = (tmp_path / ".parity").glob("*.json")
    assert parity("repro", repro, "--reference=hf==4.57.6", "--backend=hf==5.6.0").exit_code == 1
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "empty"))
    unasked = parity("repro", repro)
    assert "may not install packages" in unasked.output and not kept_environments()


def test_another_interpreter_is_named_by_its_version_too(check, smollm2, other_python):
    found = only_error(check(smollm2, backends=[f"hf@{other_python('transformers4')}"], suites=["edge"]))
    assert re.fullmatch(r"transformers 5\S+ replaces .*, and transformers 4.57.6 keeps it", found.summary)


@pytest.mark.parametrize(
    ("other", "exit_code"),
    [
        ({"note": 1}, 3),
        ({"prompt": "a", "suffix": "b", "prompt_token_ids": [1]}, 3),
        ({"path": "/health"}, 0),
    ],
)
def test_a_log_that_was_mostly_left_out_is_incomplete(
    parity, monkeypatch, tiny_model, tmp_path, other, exit_code
):
    only_releases(monkeypatch, "5.6.0")
    rows = [{"prompt": "a", "prompt_token_ids": [1]}, other, other]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    done = parity("versions", tiny_model, "--from=4.57.6", "--requests=log.jsonl", "--suite=requests:log")
    assert done.exit_code == exit_code and ("1 of the 3 rows" in done.stdout) == bool(exit_code)


def test_vllm_renders_with_the_template_arguments(check, model_folder):
    given = {
        "serve_args": "--default-chat-template-kwargs.mood calm",
        "backends": ["vllm"],
        "suites": ["chat"],
    }
    given |= {"template_kwargs": {"enable_thinking": False}}
    served = with_arguments_served(Target(model="m", **given)).serve_args
    assert json.loads(served[-1]) == {"mood": "calm", "enable_thinking": False}
    assert check(model_folder("smollm3"), **given | {"serve_args": served}).verdict == "pass"


@pytest.mark.long
def test_a_server_that_is_the_reference_gets_the_template_arguments(check, model_folder):
    given = {"reference": "vllm", "backends": ["vllm+rust"], "suites": ["chat"]}
    given |= {"template_kwargs": {"enable_thinking": False}}
    assert "training passed" in only_error(check(model_folder("smollm3"), **given)).summary
    served = ["--default-chat-template-kwargs", json.dumps(given["template_kwargs"])]
    assert check(model_folder("smollm3"), **given, serve_args=served).verdict == "pass"


@pytest.mark.parametrize(
    "option",
    ["--seed=1", "--depth=full", "--profile=mistral", "--context=9", "--route=text", "--served-as=chat"],
)
def test_an_option_that_would_change_nothing_is_refused(parity, tiny_model, option):
    done = parity("versions", tiny_model, "--from=4.57.6", "--suite=edge", option)
    assert done.exit_code == 2 and f"{option.partition('=')[0]} would change nothing" in done.output


def test_releases_that_were_compared_on_nothing_do_not_agree(parity, monkeypatch, tiny_model):
    only_releases(monkeypatch, "5.6.0")
    done = parity("versions", tiny_model, "--from=4.57.6", "--suite=images")
    assert done.exit_code == 3 and results(done.stdout)["5.6.0"] == "not run"
