"""Servers that are not vLLM, llama.cpp or Dynamo. No such program runs here, so a few lines simulate one."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from transformers import AutoTokenizer

from tests.findings import errors


@contextmanager
def serving(tokenize):
    class Handler(BaseHTTPRequestHandler):
        def reply(self, route, body):
            content = json.dumps(body() if self.path == route else {}).encode()
            self.send_response(200 if self.path == route else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def do_GET(self):
            self.reply("/v1/models", lambda: {"data": [{"id": "m", "owned_by": "someone"}]})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.reply("/tokenize", lambda: {"tokens": tokenize(request)})

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("tokens", [[], None, ["Hello"]])
def test_a_success_with_no_ids_is_no_answer(check, tiny_model, tokens):
    with serving(lambda _: tokens) as url:
        report = check(tiny_model, backends=[url], suites=["chat"])
    assert (report.verdict, errors(report)) == ("incomplete", [])
    assert "not vLLM, llama.cpp or Dynamo" in report.not_run[0].reason


@pytest.mark.parametrize(("extra", "verdict"), [([], "pass"), ([7], "fail")])
def test_it_is_asked_only_what_it_is_seen_to_answer(check, tiny_model, extra, verdict):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)

    def texts_only(request):
        added = request.get("add_special_tokens", True)
        return tokenizer.encode(request.get("prompt", "?"), add_special_tokens=added) + extra

    with serving(texts_only) as url:
        report = check(tiny_model, backends=[url], suites=["chat"])
    served = report.models[0].backends[1]
    assert (report.verdict, served.operations) == (verdict, ["encode"]) and "chats" in served.not_offered
