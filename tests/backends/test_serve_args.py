"""`--serve-args` and `--template-kwargs` on the `vllm` backend, and the route that a model's files choose."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import msgspec
import pytest

from parity.backends import Pool
from parity.errors import InputError
from parity.run.replay import Choices, replay
from parity.run.repro_file import read_repro
from tests.findings import errors, finding_of, only_error
from tests.servers import stock_templates

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("vllm")]
CHATS = Path(__file__).with_name("chats")
THINKS = (
    "[{% for m in messages %}{{ m.content }}{% endfor %}{% if enable_thinking is false %}/no_think{% endif %}"
)
NO_THINKING = """--default-chat-template-kwargs '{"enable_thinking": false}'"""


@pytest.fixture
def on_vllm(check):
    def run(model, chats=None, **target):
        data = {"chats": [{"file": str(chats)}], "suites": []} if chats else {"suites": ["chat"]}
        return check(model, **{"backends": ["vllm"], **data, **target})

    return run


def test_tools_as_people_write_them_are_reshaped(on_vllm, model_folder):
    report = on_vllm(model_folder("mistral"), CHATS / "tools-reshaped.jsonl")
    assert report.verdict == "fail" and all(each.proven for each in errors(report))
    assert finding_of(report, "template-renderer", "adds a null").witness.origin.endswith("1")
    assert finding_of(report, "template-renderer", "reorders a tool's keys").witness.origin.endswith("2")


def test_a_tool_from_get_json_schema_fails(on_vllm, copy_of, tmp_path):
    from transformers.utils import get_json_schema

    def tide(port: str) -> float:
        """Looks up the tide.

        Args:
            port: Where to look.
        """

    row = {"messages": [{"role": "user", "content": "Hull?"}], "tools": [get_json_schema(tide)]}
    (tmp_path / "chats.jsonl").write_text(json.dumps(row))
    folder = copy_of("smollm2").set_template(stock_templates()["qwen2_5"].read_text())
    finding = only_error(on_vllm(folder, tmp_path / "chats.jsonl"))
    assert finding.cause == "template-renderer" and finding.proven and "`return`" in finding.summary


def test_a_call_is_compared_in_its_wire_form(on_vllm, model_folder, tmp_path):
    finding = only_error(on_vllm(model_folder("mistral"), CHATS / "tool-call.jsonl"))
    assert finding.cause == "template-renderer" and "`arguments` before `name`" in finding.summary
    as_advised = (
        (CHATS / "tool-call.jsonl")
        .read_text()
        .replace(
            '"name": "tide", "arguments": {"port": "Hull"}', '"arguments": {"port": "Hull"}, "name": "tide"'
        )
    )
    (tmp_path / "chats.jsonl").write_text(as_advised)
    assert on_vllm(model_folder("mistral"), tmp_path / "chats.jsonl").verdict == "pass"


def test_the_content_format_is_named_with_its_flag(on_vllm, copy_of):
    folder = copy_of("smollm2").set_template(stock_templates()["qwen3_vl"].read_text())
    finding = only_error(on_vllm(folder, CHATS / "tool-call.jsonl"))
    assert finding.cause == "template-renderer" and finding.proven and "content format" in finding.summary
    flag = finding.fix.removeprefix("Serve with ").rstrip(".")
    assert on_vllm(folder, CHATS / "tool-call.jsonl", serve_args=flag).verdict == "pass"


def test_another_template_in_a_config_file(on_vllm, model_folder, tmp_path, pool):
    (template := tmp_path / "other.jinja").write_text(THINKS)
    (tmp_path / "serve.yaml").write_text(
        f"chat-template: {template}\napi-key: SECRET-1\nmax-model-len: 4096\n"
    )
    flags = f"--config {tmp_path}/serve.yaml -tp 8 -q fp8 --enable-sleep-mode --hf-token=SECRET-2"
    report = on_vllm(model_folder("smollm2"), serve_args=flags)
    finding = only_error(report)
    assert (finding.cause, finding.proven) == (
        "template-source",
        True,
    ) and "--chat-template" in finding.summary
    recorded = report.models[0].serve_args
    assert recorded.flags["-tp"] == ["8"] and set(recorded.files) == {"--config", "--chat-template"}
    assert b"SECRET" not in msgspec.json.encode(report) + Path(finding.repro).read_bytes()

    repro = read_repro(Path(finding.repro))
    assert replay(repro, Choices(), pool).exit_code == 1
    assert replay(repro, Choices(serve_args=""), pool).exit_code == 0
    for smuggled in ({"--tool-parser-plugin": ["x.py"]}, {"--max-model-len": ["9", "--trust-remote-code"]}):
        flags = msgspec.structs.replace(recorded, flags=smuggled)
        result = replay(msgspec.structs.replace(repro, serve_args=flags), Choices(), pool)
        assert any("flags might run code" in note for note in result.notes) and not result.complete


def test_template_arguments_must_be_the_same_on_both_sides(on_vllm, copy_of):
    folder, trained = copy_of("smollm2").set_template(THINKS), {"enable_thinking": False}
    served_alone = only_error(on_vllm(folder, serve_args=NO_THINKING))
    trained_alone = only_error(on_vllm(folder, template_kwargs=trained, backends=["vllm", "rust"]))
    for finding in (served_alone, trained_alone):
        assert (finding.cause, finding.proven, finding.backends) == ("template-hidden-inputs", True, ["vllm"])
    assert trained_alone.fix == f"Serve with {NO_THINKING}."
    report = on_vllm(folder, template_kwargs=trained, serve_args=NO_THINKING)
    assert report.verdict == "pass" and report.models[0].template_kwargs == trained


def test_another_tokenizer(on_vllm, copy_of, model_folder):
    tuned = copy_of("smollm2").add_token("<plan>")
    report = on_vllm(tuned, serve_args=f"--tokenizer {model_folder('smollm2')}", suites=["added-tokens"])
    finding = only_error(report)
    assert (finding.cause, finding.proven) == (
        "wrong-tokenizer-served",
        True,
    ) and "<plan>" in finding.witness.text


@pytest.mark.parametrize("parser", ["", "--enable-auto-tool-choice --tool-call-parser mistral"])
def test_our_own_tool_choice_drops_no_tools(on_vllm, model_folder, parser):
    report = on_vllm(model_folder("mistral"), serve_args=f"--exclude-tools-when-tool-choice-none {parser}")
    assert report.verdict == "pass" and all(each.proven for each in report.findings)
    assert any("/tokenize" in note for note in report.models[0].notes) == (not parser)


def test_rows_past_the_context_that_a_flag_sets(on_vllm, model_folder, tmp_path):
    (tmp_path / "texts.txt").write_text("ebb and flow " * 40)
    texts, flags = [{"file": str(tmp_path / "texts.txt")}], "--max-model-len 60 --middleware my.Class"
    report = on_vllm(model_folder("mistral"), CHATS / "tool-call.jsonl", texts=texts, serve_args=flags)
    assert {each.cause for each in errors(report)} == {"input-handling"}
    assert {suite for each in errors(report) for suite in each.suites} == {"chats:tool-call", "texts:texts"}
    assert any("--middleware was not run" in note for note in report.models[0].notes)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"serve_args": "--chat-templat-kwargs SECRET"}, "it has no flag --chat-templat-kwargs$"),
        ({"serve_args": "-tp many"}, "invalid int value"),
        ({"serve_args": "--chat-template missing.jinja"}, "missing.jinja"),
        ({"serve_args": "--enable-auto-tool-choice --tool-call-parser hermez"}, "hermez"),
        ({"tokenizer_mode": "mistrall"}, "no tokenizer mode 'mistrall'. Use auto, .*deepseek_v32"),
    ],
)
def test_a_mistyped_flag_is_bad_usage(on_vllm, model_folder, target, words):
    with pytest.raises(InputError, match=words):
        on_vllm(model_folder("smollm2"), **target)


def test_the_architecture_picks_the_renderer(on_vllm, copy_of):
    folder = copy_of("smollm2").set("config.json", architectures=["DeepseekV32ForCausalLM"], index_topk=2048)
    report = on_vllm(folder)
    assert report.models[0].backends[1].mode == "deepseek_v32"
    finding = only_error(report)
    assert (finding.cause, finding.proven) == (
        "loader-routing",
        True,
    ) and "--tokenizer-mode hf" in finding.fix
    assert on_vllm(folder, serve_args="--tokenizer-mode hf").verdict == "pass"


def test_gpt_oss_is_rendered_by_harmony(on_vllm, copy_of):
    report = on_vllm(copy_of("smollm2").set("config.json", model_type="gpt_oss"))
    finding = only_error(report)
    assert (finding.cause, finding.proven) == ("template-renderer", True) and "Harmony" in finding.summary


def test_the_rust_front_end_takes_the_flags_too(on_vllm, copy_of):
    folder = copy_of("smollm2").set_template(THINKS)
    finding = only_error(on_vllm(folder, backends=["vllm-rs"], serve_args=f"-tp 2 {NO_THINKING}"))
    assert (finding.cause, finding.proven) == ("template-hidden-inputs", True)


def test_routes_offline(copy_of, tmp_path, monkeypatch):
    """A worker reads its environment once, so both set-ups share one of their own."""
    from parity.run import Runner, RunOptions, Target

    harmony = copy_of("mistral").set("config.json", model_type="gpt_oss")
    repository, commit = tmp_path / "hub" / "models--org--tuned", "a" * 40
    snapshot = repository / "snapshots" / commit
    shutil.copytree(copy_of("mistral").set("config.json", model_type="mistral").path, snapshot)
    data = Path(find_spec("mistral_common").origin).with_name("data")
    shutil.copyfile(data / "mistral_instruct_tokenizer_240323.model.v3", snapshot / "tokenizer.model.v3")
    (snapshot / "consolidated.safetensors").touch()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    (tmp_path / "no-vocabulary").mkdir()
    monkeypatch.setenv("TIKTOKEN_ENCODINGS_BASE", str(tmp_path / "no-vocabulary"))
    for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(tmp_path / "hub")}.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)

    with Pool() as pool:

        def run(model):
            runner = Runner(RunOptions(), pool)
            runner.add(Target(model=str(model), backends=["vllm"], suites=["tabular"]))
            runner.run(runner.jobs())
            return runner.report()

        report = run("org/tuned")
        assert report.models[0].backends[1].mode == "mistral"
        assert (only_error(report).cause, only_error(report).proven) == ("loader-routing", True)
        report = run(harmony)
        assert report.verdict == "incomplete" and "Harmony's vocabulary" in report.not_run[0].reason
