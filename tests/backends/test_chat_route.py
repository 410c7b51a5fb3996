"""Users' chats against a running server, which `parity render-server` starts."""

import json
import sys
from pathlib import Path

import pytest

from parity.backends import LoadOptions
from parity.backends.pool import describe_for_worker
from parity.backends.worker.adapter import Unavailable
from parity.backends.worker.http_client import Client, Refusal
from parity.backends.worker.vllm_server import Server
from parity.models import resolve_model
from tests.findings import only_error
from tests.folders import Folder
from tests.servers import running, stock_templates

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("server")]
REASONED = [
    {"role": "user", "content": "Crates on two pallets?"},
    {"role": "assistant", "content": "Twelve.", "reasoning_content": "Six each."},
]


@pytest.fixture(scope="module")
def served(model_folder, tmp_path_factory):
    """A model whose template prints reasoning and calls, and its server's URL."""
    scratch = tmp_path_factory.mktemp("served")
    folder = Folder(model_folder("smollm2"), scratch / "model").set_template(
        stock_templates()["qwen3"].read_text()
    )
    flags = "--exclude-tools-when-tool-choice-none -tp 8"
    command = [sys.executable, "-m", "parity", "render-server", folder, "--serve-args", flags]
    with running(command, scratch / "server.log") as (url, _):
        yield folder, url


def test_reasoning_and_calls_pass_where_training_and_serving_agree(check, served, tmp_path):
    folder, url = served
    calls = (Path(__file__).with_name("chats") / "tool-call.jsonl").read_text()
    (tmp_path / "chats.jsonl").write_text(calls + json.dumps({"messages": REASONED}))
    report = check(folder, backends=[url], suites=["chat"], chats=[{"file": str(tmp_path / "chats.jsonl")}])
    assert report.verdict == "pass", report.findings
    (cell,) = (each for each in report.models[0].cells if (each.suite, each.backend) == ("chats:chats", url))
    assert cell.operations["chat"] == 2 and not cell.differing
    assert any("chats with tools went through /tokenize" in note for note in report.models[0].notes)


def test_a_server_with_another_template(check, served, model_folder):
    finding = only_error(check(model_folder("smollm2"), backends=[served[1]], suites=["chat"]))
    assert (finding.cause, finding.proven) == ("template-source", True)


def test_a_server_that_offers_only_tokenize_says_what_that_cannot_show(served):
    class WithoutRender(Client):
        """Answers as an engine's server does that was started without --enable-scale-out."""

        def call_for_text(self, path, body=None):
            if path.endswith("render"):
                raise Refusal(403, "Scale-out endpoints are disabled.")
            return super().call_for_text(path, body)

    folder, url = served
    model = describe_for_worker(resolve_model(folder), LoadOptions())
    whole, plain = Server(model, Client(url)), Server(model, WithoutRender(url))
    assert "cannot show" in plain.details()["notes"][0]
    case = {"messages": REASONED, "add_generation_prompt": False, "continue_final_message": False}
    case |= {"tools": None, "template_kwargs": {}, "template": None, "route": "default"}
    assert plain.chat(case) == whole.chat(case)
    assert "Six each." in whole.decode({"ids": whole.chat(case).ids})


@pytest.mark.parametrize(
    "key", ["prompt_token_ids", "chat_request", "completion_request", "generate_response"]
)
def test_a_server_whose_derender_route_has_renamed_a_key_is_not_run(served, key):
    class Renamed(Client):
        """To a server that has renamed a key, ours is an unknown one."""

        def call_for_text(self, path, body=None):
            if path.endswith("derender"):
                body = {"old" if name == key else name: value for name, value in body.items()}
            return super().call_for_text(path, body)

    folder, url = served
    model = describe_for_worker(resolve_model(folder), LoadOptions())
    assert {"reply", "stream"} <= set(Server(model, Client(url)).operations)
    with pytest.raises(Unavailable, match=f"cannot be checked.*derender.*{key}"):
        Server(model, Renamed(url))


def test_a_running_server_is_asked_by_the_other_apis(check, served):
    folder, url = served
    report = check(folder, backends=[url], suites=["apis"], apis=["responses", "messages"])
    assert report.verdict == "pass" and all(each.proven for each in report.findings)
    names = " ".join(each.name for each in report.findings)
    assert all(key in names for key in ("responses:answer-parts", "messages:prefill", "messages:no-tools"))


def test_a_server_without_an_apis_render_route_says_so(served):
    class Older(Client):
        def call_for_text(self, path, body=None):
            return super().call_for_text(path.replace("/messages/render", "/messages/absent"), body)

    folder, url = served
    server = Server(describe_for_worker(resolve_model(folder), LoadOptions()), Older(url))
    assert server.chat({"api": "responses", "messages": REASONED[:1], "body": {"input": "Hi"}})
    with pytest.raises(Unavailable, match="no /v1/messages/render"):
        server.chat({"api": "messages", "messages": REASONED[:1], "body": {"messages": REASONED[:1]}})
