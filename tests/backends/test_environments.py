"""Building, sharing and removing the environments of `hf==VERSION`, with the real uv on a made-up index."""

import os
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from packaging.version import Version

from parity.backends import LoadOptions, Pool, kind_of, parse_backend
from parity.backends.environments import Lease, environments_folder, kept_environments
from parity.backends.extras import install_command
from parity.backends.installer import Installer
from parity.errors import InputError, NotRunError
from parity.models import resolve_model
from tests.wheels import Index

PIN = parse_backend("hf==1.0.0").pin


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    made = Index(tmp_path / "index")
    made.wheel("transformers", "1.0.0")
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", made.url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "config"))
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))
    return made


def install(name="hf==1.0.0"):
    Lease(parse_backend(name).pin, threading.Event()).close()


def installed(pin=PIN):
    return sorted(each.name for each in pin.folder.glob("lib/*/site-packages/*.dist-info"))


def releases(after, last=None):
    found = Installer().releases("transformers", Version(after), last and Version(last), lambda each: None)
    return " ".join(map(str, found))


@pytest.mark.parametrize(
    "version",
    ["", "latest", "5.*", "5.1;x", "5.1 --pre", "5.1,<6", "=5.1", " 5.1", "5.1@python", "../5", "9" * 99],
)
def test_only_a_version_is_taken(version):
    with pytest.raises(InputError, match="not a version"):
        parse_backend(f"hf=={version}")


@pytest.mark.parametrize("name", ["rust==1.0", "requests==2.0", "hf>=5", "hf=5.1", "transformers==5.1"])
def test_only_the_two_libraries_take_one(name):
    with pytest.raises(InputError, match="only hf==VERSION and vllm==VERSION"):
        parse_backend(name)


def test_a_name_is_read_without_installing_it():
    assert parse_backend("hf==1").pin.folder == PIN.folder and kind_of("vllm==0.35.0") == "vllm"
    assert parse_backend("vllm==0.9rc1").pin.requirements == ("vllm==0.9.0rc1",)
    assert not environments_folder().exists()


def test_it_is_built_once_however_many_runs_ask(index, capsys):
    index.wheel("torch", "1.0")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(install, ["hf==1.0.0"] * 4))
    install()
    assert capsys.readouterr().err.count("installing transformers==1.0.0 jinja2 sentencepiece protobuf") == 1
    assert [each.partition("-")[0] for each in installed()] == [
        *("jinja2", "protobuf", "sentencepiece", "transformers")
    ]


@pytest.fixture
def stalled_index(monkeypatch):
    """An index that answers nothing until the test lets it. It then has no package."""
    asked, may_answer = threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            may_answer.wait()
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}")
        yield asked, may_answer
        may_answer.set()
        server.shutdown()


def test_a_killed_install_is_started_again(stalled_index, index, monkeypatch):
    asked, may_answer = stalled_index
    program = (
        "import threading; from parity.backends import environments, parse_backend\n"
        "environments.Lease(parse_backend('hf==1.0.0').pin, threading.Event())"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as run:
        assert asked.wait(120)
        run.kill()
    (left,) = kept_environments()
    assert left.size is None and not PIN.is_installed
    assert not left.remove(), "uv outlived the run, and may still write there"
    may_answer.set()
    (PIN.folder / "half-written").touch()
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    install()
    assert PIN.is_installed and not (PIN.folder / "half-written").exists()


def test_a_run_that_is_stopped_ends_its_install(stalled_index, tiny_model):
    with ThreadPoolExecutor(1) as threads, Pool() as own:
        loading = threads.submit(own.load, "hf==1.0.0", resolve_model(str(tiny_model)), LoadOptions())
        assert stalled_index[0].wait(120)
    assert "the run was stopped" in str(loading.exception()) and not kept_environments()


def test_one_whose_python_is_gone_is_built_again():
    install()
    (PIN.folder / "bin" / "python").unlink()
    install()
    assert PIN.is_installed


def test_a_source_package_is_never_built(index, tmp_path):
    index.source("transformers", "2.0.0", f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(NotRunError, match=r"could not be installed: .*no usable wheels"):
        install("hf==2.0.0")
    assert releases("1.0.0") == "2.0.0"
    assert not (tmp_path / "ran").exists() and not kept_environments()


def test_another_version_is_never_passed_off_as_the_one_named(index, tmp_path, monkeypatch):
    index.wheel("transformers", "2.0.0")
    (tmp_path / "override.txt").write_text("transformers==2.0.0")
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "override.txt"))
    with pytest.raises(NotRunError, match="override the version"):
        install()
    with pytest.raises(NotRunError, match="override the version"):
        releases("0.1")


def test_every_release_is_listed_though_it_cannot_be_installed(index, tmp_path, monkeypatch):
    (tmp_path / "constraints.txt").write_text("transformers<1.2")
    monkeypatch.setenv("UV_CONSTRAINT", str(tmp_path / "constraints.txt"))
    for version in ("0.9.0", "1.1.0", "1.10.0", "2.0.0rc1", "3.0.0"):
        index.wheel("transformers", version)
    for version in ("1.2.0", "1.3.0", "1.4.0", "2.0.0"):
        index.wheel("transformers", version, yanked=True)
    for version in ("1.5.0", "1.6.0", "1.7.0"):
        index.source("transformers", version, "")
    index.wheel("transformers", "1.8.0", metadata="Requires-Python: >=4\n")
    middle = "1.1.0 1.2.0 1.3.0 1.4.0 1.5.0 1.6.0 1.7.0 1.8.0 1.10.0 2.0.0"
    assert releases("1.0.0") == f"{middle} 3.0.0"
    assert releases("1.0.0", "2.0.0") == releases("1.0.0", "2.5.0") == middle


@pytest.mark.parametrize("setting", ["index-url = {url}", "no-index = true\nfind-links = {links}"])
def test_pips_index_is_used_where_uv_has_none(index, tmp_path, monkeypatch, setting):
    links = " ".join(map(str, index.folder.iterdir()))
    (tmp_path / "pip.conf").write_text("[global]\n" + setting.format(url=index.url, links=links))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    install()
    assert "transformers-1.0.0.dist-info" in installed()


def test_uvs_own_index_comes_first_and_a_folder_cannot_name_one(index, tmp_path, monkeypatch):
    other = Index(tmp_path / "other")
    other.wheel("transformers", "7.0.0")
    for folder, named in ((tmp_path / "config" / "uv", index), (tmp_path / "model", other)):
        folder.mkdir(parents=True)
        (folder / "uv.toml").write_text(f'[[index]]\nurl = "{named.url}"\ndefault = true')
    monkeypatch.chdir(tmp_path / "model")
    monkeypatch.setenv("PIP_INDEX_URL", other.url)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    assert releases("0.1") == "1.0.0"
    install()


def test_the_cache_lists_and_removes_them(index, run_cli):
    index.wheel("transformers", "2.0.0")
    index.wheel("vllm", "3.0.0")
    for name in ("hf==1.0.0", "hf==2.0.0", "vllm==3.0.0"):
        install(name)
    (environments_folder() / "not-ours").mkdir()
    assert all(each in run_cli("cache").stdout for each in ("3 environments", "hf==2.0.0", "vllm==3.0.0"))
    assert "hf==" not in run_cli("cache", "prune").stdout
    assert run_cli("cache", "remove", "hf==2.0").stdout == "removed hf==2.0.0\n"
    assert run_cli("cache", "remove", "hf==2.0").exit_code == 2
    with closing(Lease(PIN, threading.Event())):
        assert run_cli("cache", "remove", "hf==1.0.0").exit_code == 3
        assert "which a run is using" in run_cli("cache", "prune", "--environments").stdout
    assert [each.pin for each in kept_environments()] == [PIN]
    os.utime(PIN.folder / "parity-ready", (1, 1))
    assert "removed hf==1.0.0" in run_cli("cache", "prune").stdout
    assert not kept_environments() and (environments_folder() / "not-ours").exists()


def test_a_release_that_is_not_there_leaves_a_check_incomplete(check, tiny_model, capsys):
    report = check(tiny_model, backends=["hf==9.9.9"], suites=["edge", "chat"])
    assert report.verdict == "incomplete" and "could not be installed" in report.not_run[0].reason
    assert capsys.readouterr().err.count("installing") == 1


def test_releases_that_do_not_run_are_shown_as_that(index, run_cli, tiny_model):
    loads_nothing = "class AutoTokenizer:\n def from_pretrained(*a, **k): raise KeyError('tide')"
    index.wheel("transformers", "2.0.0", loads_nothing)
    index.source("transformers", "3.0.0", "")
    dry = run_cli("versions", tiny_model, "--from=1.0", "--dry-run")
    assert "transformers 1.0.0, 2.0.0, 3.0.0." in dry.stderr and not kept_environments()
    done = run_cli("versions", tiny_model, "--from=1.0")
    rows = [line.split(maxsplit=1)[1] for line in done.stdout.splitlines()[2:5]]
    assert done.exit_code == 3 and all(row.startswith("not run") for row in rows)
    reasons = ("cannot be used", "cannot load the model: KeyError", "could not be installed")
    assert all(reason in row for reason, row in zip(reasons, rows, strict=True))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--from=latest", "--from: that is not a version"),
        ("--from=2 --to=1", "a later release"),
        ("--from=1", "no release of transformers after 1.0.0"),
        ("--from=0.1 --suite=reload", "does not compare two releases"),
        ("--from=0.1 --texts=-", "can be read only once"),
        ("--from=0.1 --chats=missing.jsonl", "missing.jsonl"),
        ("--from=0.1 --serve-args=--seed=1", "Only vLLM"),
    ],
)
def test_bad_input_is_refused_before_anything_is_installed(run_cli, tiny_model, flags, words):
    done = run_cli("versions", tiny_model, *flags.split())
    assert done.exit_code == 2 and words in done.stderr and not kept_environments()


@pytest.mark.slow
def test_pytest_says_what_a_suite_file_installs(pytester, tiny_model):
    pytester.makefile(
        ".parity.toml", tiny=f'model = "{tiny_model}"\nbackends = ["hf==1.0"]\nsuites = ["chat"]'
    )
    done = pytester.runpytest_subprocess("--parity", "-q")
    done.stdout.fnmatch_lines(["parity: installing transformers==1.0.0 *", "*not run: *cannot be used*"])
    assert PIN.is_installed


def test_the_releases_that_we_tell_to_install_are_those_of_pyproject():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for extra, package in {"ray": "ray", "images": "pillow", "pooling": "sentence-transformers"}.items():
        assert install_command(package) == f"pip install '{project['optional-dependencies'][extra][0]}'"
