"""A real `vllm launch render` on loopback. Only a 408 and a redirect come from a stand-in."""

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from parity.backends import LoadOptions, Pool
from parity.cases import Encode
from parity.errors import NotRunError
from parity.models import resolve_model
from parity.report import read_report
from tests.findings import finding_of, only_error
from tests.servers import free_port, render_server

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("server")]
KEY = "key-for-this-test"


@pytest.mark.parametrize("name", [pytest.param("tinyllama", marks=pytest.mark.long), "mistral"])
def test_a_server_passes_on_every_route_and_is_incomplete_once_it_dies(check, model_folder, tmp_path, name):
    with render_server(model_folder(name), tmp_path) as (url, process), Pool() as pool:
        report = check(model_folder(name), backends=[url])
        assert report.verdict == "pass", report.findings[0]
        info = report.models[0].backends[1]
        assert {"encode:render", "chat:render", "decode", "stream", "ids"} <= set(info.operations)
        assert info.served_name == "served" and info.not_offered == ["generation (not asked for)"]

        side = pool.load(url, resolve_model(model_folder(name)), LoadOptions())
        threading.Timer(0.3, os.killpg, (process.pid, signal.SIGKILL)).start()
        with pytest.raises(NotRunError, match="cannot be reached"):
            side.answer([Encode(f"case {number}") for number in range(50_000)])


@pytest.fixture(scope="module")
def guarded(model_folder, tmp_path_factory):
    with render_server(model_folder("smollm3"), tmp_path_factory.mktemp("server"), "--api-key", KEY) as (
        url,
        _,
    ):
        yield url


def test_a_server_with_a_key_and_a_live_clock(command, guarded, model_folder, tmp_path):
    done = command(
        "check", model_folder("smollm3"), "--backend", guarded, "--report", "r.json", "-v", PARITY_API_KEY=KEY
    )
    assert done.returncode == 0, done.stdout
    written = [path.read_text() for path in tmp_path.rglob("*.json")]
    assert len(written) > 1 and not any(KEY in text for text in (*written, done.stdout, done.stderr))


@pytest.mark.parametrize(
    ("arguments", "key", "words"),
    [
        ((), "", "wants an API key"),
        ((), "wrong", "HTTP 401"),
        (("--served-model-name", "other"), KEY, "does not serve 'other'"),
    ],
)
def test_a_server_that_turns_us_away(command, guarded, model_folder, arguments, key, words):
    done = command(
        "check",
        model_folder("smollm2"),
        "--backend",
        guarded,
        "--suite",
        "long",
        *arguments,
        PARITY_API_KEY=key,
    )
    assert done.returncode == 3 and words in done.stdout


def test_a_server_with_the_wrong_tokenizer(command, guarded, model_folder, tmp_path):
    arguments = ("--backend", guarded, "--suite", "edge", "--suite", "chat", "--report", "r.json")
    assert command("check", model_folder("smollm2"), *arguments, PARITY_API_KEY=KEY).returncode == 1
    finding = only_error(read_report(tmp_path / "r.json"))
    assert finding.cause == "wrong-tokenizer-served" and finding.cases > 500

    unasked = command("repro", finding.repro, PARITY_API_KEY=KEY)
    assert unasked.returncode == 1 and "(recorded)" in unasked.stdout and "call a server" in unasked.stdout


def test_a_server_on_the_base_models_tokenizer(command, guarded, model_folder, copy_of, tmp_path):
    tuned = copy_of("smollm3").add_token("<plan>").set("config.json", vocab_size=128257)
    arguments = (
        "--base",
        model_folder("smollm3"),
        "--backend",
        guarded,
        "--suite",
        "added-tokens",
        "--report",
        "r.json",
    )
    command("check", tuned, *arguments, PARITY_API_KEY=KEY)
    finding = finding_of(read_report(tmp_path / "r.json"), "wrong-tokenizer-served")
    assert finding.proven and finding.witness.text == "<plan>"


def test_a_server_with_a_template_that_it_does_not_tell(command, guarded, copy_of, tmp_path):
    tuned = copy_of("smollm3").set_template("{% for each in messages %}{{ each.content }}\n{% endfor %}")
    command("check", tuned, "--backend", guarded, "--suite", "chat", "--report", "r.json", PARITY_API_KEY=KEY)
    finding = only_error(read_report(tmp_path / "r.json"))
    assert (finding.cause, finding.proven) == ("template-source", False)


def test_a_refused_connection(check, model_folder):
    report = check(model_folder("smollm2"), backends=[f"http://127.0.0.1:{free_port()}"], suites=["long"])
    assert report.verdict == "incomplete" and "Connection refused" in report.not_run[0].reason


@pytest.mark.parametrize(("status", "requests", "words"), [(408, 3, "HTTP 408"), (307, 1, "redirects")])
def test_retries_are_bounded_and_no_redirect_is_followed(check, model_folder, status, requests, words):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        report = check(
            model_folder("smollm2"),
            backends=[f"http://127.0.0.1:{server.server_port}"],
            suites=["long", "edge"],
        )
        server.shutdown()
    assert report.verdict == "incomplete" and words in report.not_run[0].reason
    assert seen == ["/v1/models"] * requests
