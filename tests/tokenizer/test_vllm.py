"""The plugin in the real vLLM: its loader, renderer and detokenizer, and its render server."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from importlib.util import find_spec
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.servers import render_server
from tests.tokenizer.in_vllm import GRAMMAR_BACKENDS

pytestmark = [
    pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed"),
    pytest.mark.xdist_group("tokenizer in vllm"),
]

TEXT = ' Hi</s>there, "a":<unk>, 你好 🦜'
EMBEDDERS = {
    "sentence-transformers/all-MiniLM-L6-v2": "WordPiece",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "Unigram",
}
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PARITY_USE_RUST"} | {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": str(Path(__file__).parents[2]),
}


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    model = shutil.copytree(folder("sentencepiece"), tmp_path_factory.mktemp("vllm") / "model")
    (model / "config.json").write_text(
        json.dumps({"model_type": "llama", "architectures": ["LlamaForCausalLM"]})
    )
    (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}</s>{% endfor %}")
    return model


@pytest.fixture(scope="module")
def runs(model, folder, tmp_path_factory):
    report = tmp_path_factory.mktemp("vllm") / "runs.json"
    command = [sys.executable, "-m", "tests.tokenizer.in_vllm", model, TEXT, report, *map(folder, EMBEDDERS)]
    subprocess.run(command, env=ENVIRONMENT, check=True, timeout=600)
    return json.loads(report.read_text())


def test_installed_but_not_asked_for_it_changes_nothing(runs):
    stock = runs["not asked"]
    assert stock["untouched"] == {"backend": True, "loader": True, "stream": True}
    assert stock["answered"] == {name: [] for name in stock["results"]}


@pytest.mark.parametrize("way", ["mode", "variable"])
def test_the_core_answers_each_operation_as_stock_does(runs, way):
    assert runs[way]["results"] == runs["not asked"]["results"]
    assert runs[way]["detokenizer"] == "FastIncrementalDetokenizer"
    assert runs[way]["untouched"] == {"backend": False, "loader": way == "mode", "stream": False}
    answered = runs[way]["answered"]
    assert answered["completion"] == answered["chat"] == answered["truncated"] == ["encode"]
    assert answered["decode"] == ["decode"]
    assert all("stream" in answered[name] for name in ("stream", "broken stream", "stream without spaces"))


@pytest.mark.parametrize("way", ["mode", "variable"])
@pytest.mark.parametrize("backend", GRAMMAR_BACKENDS)
def test_structured_output_allows_the_same_tokens(runs, way, backend):
    steps = runs[way]["grammars"][backend]
    assert steps == runs["not asked"]["grammars"][backend]
    assert all(accepted for accepted, _ in steps) and len({mask for _, mask in steps}) > 3


@pytest.mark.parametrize("number", range(len(EMBEDDERS)), ids=EMBEDDERS.values())
def test_an_embedder_gets_the_same_input_from_the_core(runs, number):
    stock, ours = runs["embedders"][number]
    assert ours["results"] == stock["results"]
    assert (stock["ours"], ours["ours"]) == (0, 3)


def test_a_real_render_server_answers_from_the_core(model, tmp_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    flags = ("--tokenizer-mode", "parity", "--middleware", "tests.tokenizer.in_vllm.report_calls")
    with render_server(model, tmp_path, *flags) as (url, _):

        def post(route, **body):
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(f"{url}/{route}", json.dumps(body).encode(), headers)
            with direct.open(request, timeout=60) as response:
                return json.load(response), json.loads(response.headers["core-calls"])

        _, before = post("tokenize", prompt="")
        stock = AutoTokenizer.from_pretrained(model)
        tokenized, after = post("tokenize", prompt=TEXT)
        assert tokenized["tokens"] == stock.encode(TEXT)
        assert after["encode"] == before["encode"] + 1
        detokenized, last = post("detokenize", tokens=tokenized["tokens"])
        assert detokenized["prompt"] == stock.decode(tokenized["tokens"])
        assert last["decode"] == after["decode"] + 1
