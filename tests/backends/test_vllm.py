"""vLLM's routes in this process's workers: each known mismatch is found by a built-in suite, and named."""

import json
import shutil
import struct
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.findings import errors, finding_of, only_error

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("vllm")]


def test_known_faults_of_streaming_and_requests_are_warnings(check, model_folder):
    report = check(model_folder("mistral"), backends=["vllm"], suites=["streaming", "chat", "invariants"])
    assert report.verdict == "pass"
    for words in (
        "never flushes",
        "invalid UTF-8 byte",
        "repeated in the completion",
        "loses the output's start",
        "slow detokenizer",
    ):
        finding = finding_of(report, "streaming-decode", words)
        assert finding.known_fault and finding.proven and finding.backends == ["vllm"]
    assert finding_of(report, "template-renderer", "content parts").witness.sides[0].error
    assert [side.ids[:2] for side in finding_of(report, "bos-eos-count", "2 BOS").witness.sides] == [
        [1, 3],
        [1, 1],
    ]


def test_the_two_front_ends_disagree_on_tinyllama(check, model_folder):
    finding = only_error(
        check(model_folder("tinyllama"), reference="vllm", backends=["vllm-rs"], suites=["tabular", "chat"])
    )
    assert (finding.cause, finding.proven, finding.witness.text) == (
        "class-rebuilds-pipeline",
        True,
        "<unk>,",
    )


@pytest.mark.parametrize("model", ["mistral", "smollm3"])
def test_the_rust_front_end_passes_elsewhere(check, model_folder, model):
    report = check(model_folder(model), backends=["vllm-rs"])
    assert report.verdict == "pass"
    assert "decode" not in report.models[0].backends[1].operations
    words = "truncate_prompt_tokens cuts off BOS" if model == "mistral" else "prints a tool as JSON"
    assert any(words in each.summary and each.proven for each in report.findings)


def test_mistral_mode_is_told_apart_by_cause(check, model_folder):
    report = check(model_folder("mistral"), backends=["vllm-mistral"], suites=["edge", "chat"])
    assert finding_of(report, "special-text-in-content").proven
    assert [side.ids for side in finding_of(report, "prefix-at-start").witness.sides] == [[29473], [1027]]
    assert finding_of(report, "decode-options", "with skip_special_tokens=False").proven
    assert finding_of(report, "loader-routing", "version 1").proven


def test_files_that_make_auto_leave_transformers(check, copy_of):
    folder = copy_of("mistral").set("config.json", model_type="mistral")
    data = Path(find_spec("mistral_common").origin).with_name("data")
    shutil.copyfile(data / "mistral_instruct_tokenizer_240323.model.v3", folder / "tokenizer.model.v3")
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
    (folder / "consolidated.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\0")

    report = check(folder, backends=["vllm"], suites=["tabular"])
    assert report.models[0].backends[1].mode == "mistral"
    assert (only_error(report).cause, only_error(report).proven) == ("loader-routing", True)
    pinned = check(folder, backends=["vllm"], suites=["tabular", "invariants"], tokenizer_mode="hf")
    assert not errors(pinned) and finding_of(pinned, "loader-routing").severity == "warning"


@pytest.mark.parametrize("method", ["awq", "newer-than-vllm"])
def test_a_quantized_model_is_served_with_its_own_config(check, copy_of, method):
    folder = copy_of("tinyllama").set(
        "config.json",
        model_type="llama",
        architectures=["LlamaForCausalLM"],
        vocab_size=32_000,
        max_position_embeddings=1_234,
        quantization_config={"quant_method": method, "bits": 4, "group_size": 128, "zero_point": True},
    )
    report = check(folder, backends=["vllm"], suites=["tabular"])
    assert (report.verdict, report.models[0].backends[1].context) == ("pass", 1_234)
