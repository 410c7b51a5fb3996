"""A deployment is more than its flags: its config gives the context, and its environment the front end."""

import json

import pytest

from parity.backends import LoadOptions, Pool
from parity.backends.serve_args import split_serve_args
from parity.backends.worker.vllm_flags import OFF_BY_DEFAULT
from parity.cases import Encode, Reply
from parity.errors import InputError
from parity.models import resolve_model
from parity.report import read_report
from parity.run import Runner, RunOptions, Target
from tests.findings import errors, only_error

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("vllm")]
LINEAR = {"max_position_embeddings": 64, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}
FACTORS = {"long_factor": [1.0] * 16, "short_factor": [1.0] * 16}
LONGROPE = {
    "model_type": "phi3",
    "architectures": ["Phi3ForCausalLM"],
    "original_max_position_embeddings": 64,
    "rope_scaling": {"rope_type": "longrope", **FACTORS},
}
WINDOWED = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 64}


@pytest.mark.parametrize(
    ("config", "flags", "backend", "fits"),
    [
        (LINEAR, "", "vllm", True),
        ({**LINEAR, "architectures": None}, "", "vllm", True),
        (LINEAR, "", "rust", False),
        (LONGROPE, "", "vllm", False),
        (LONGROPE, "", "vllm-rs", False),
        (LONGROPE, "--max-model-len 2048", "vllm", True),
        (WINDOWED, "", "vllm", True),
        (WINDOWED, "--disable-sliding-window", "vllm", False),
    ],
)
def test_the_context_is_the_one_that_vllm_derives(check, copy_of, tmp_path, config, flags, backend, fits):
    (texts := tmp_path / "texts.txt").write_text("~" * 100)
    folder = copy_of("tiny").set("config.json", num_key_value_heads=2, **config)
    report = check(folder, backends=[backend], serve_args=flags, suites=[], texts=[{"file": str(texts)}])
    assert report.verdict == ("pass" if fits else "fail")
    assert [each.cause for each in errors(report)] == ([] if fits else ["input-handling"])
    assert not any("does not start" in note for note in report.models[0].notes)


def test_a_config_that_vllm_cannot_read_is_named(check, copy_of):
    report = check(copy_of("tiny").set("config.json", model_type="mine"), backends=["vllm"], suites=["edge"])
    assert any("does not start on config.json" in note for note in report.models[0].notes)


@pytest.mark.parametrize(
    ("generation", "flags", "kept"),
    [
        ({}, "", False),
        ({"skip_special_tokens": False}, "", True),
        ({"skip_special_tokens": False}, "--generation-config vllm", False),
    ],
)
def test_a_reply_keeps_special_tokens_if_that_is_the_servers_default(pool, copy_of, generation, flags, kept):
    folder = copy_of("tiny").add_token("<plan>", special=True).set("generation_config.json", **generation)
    side = pool.load("vllm", resolve_model(folder), LoadOptions(serve_args=split_serve_args(flags)))
    output = [*side.ask(Encode("<plan>ebb")).ids, 1]
    for size in (None, 1):
        reply = side.ask(Reply([{"role": "user", "content": "a"}], output, tokens_per_delta=size))
        assert reply.message["content"] == ("<plan>ebb" if kept else "ebb")


@pytest.mark.parametrize(
    "flags",
    [
        "--enable-sleep-mode --checkpoint-prepare-on-startup",
        "--enable-log-requests --enable-log-outputs --tensor-par 4 -O3 -cc.mode 0 --api-key hush",
        """--enable-lora --lora-modules a=b --default-mm-loras '{"image": "c"}'""",
    ],
)
def test_flags_that_need_each_other_or_a_gpu_are_accepted(check, tiny_model, flags):
    assert check(tiny_model, backends=["vllm"], suites=["chat"], serve_args=flags).verdict == "pass"


def test_flags_that_name_another_model(check, copy_of, tiny_model, tmp_path):
    def verdict(flags):
        return check(tiny_model, backends=["vllm"], suites=["edge"], serve_args=flags).verdict

    folder = copy_of("tiny")
    (tmp_path / "serve.yaml").write_text(f"model: {folder.path}")
    assert verdict(f"--config {tmp_path}/serve.yaml") == verdict(f"--model {tiny_model}") == "pass"
    folder.set_template("other")
    for flags in (f"--config {tmp_path}/serve.yaml", "--model org/other"):
        with pytest.raises(InputError, match="names another model"):
            verdict(flags)


def test_a_config_that_vllm_refuses_is_not_run(check, copy_of):
    rope = {"factor": 4.0, "type": "yarn", "rope_type": "linear"}
    report = check(copy_of("tiny").set("config.json", rope_scaling=rope), backends=["vllm"], suites=["edge"])
    assert report.verdict == "incomplete" and "rope_type=linear" in report.not_run[0].reason


@pytest.mark.parametrize("flags", ["", "--max-model-len 1M"])
def test_a_context_of_1m_is_a_real_one(pool, copy_of, flags):
    folder = copy_of("tiny").set("config.json", max_position_embeddings=1 << 20)
    side = pool.load("vllm", resolve_model(folder), LoadOptions(serve_args=split_serve_args(flags)))
    assert side.call("max_model_len") == 1 << 20


@pytest.mark.parametrize("flag", ["--tokens-only", "--skip-tokenizer-init"])
def test_a_server_with_no_tokenizer_is_bad_usage(check, tiny_model, flag):
    with pytest.raises(InputError, match="no tokenizer to check"):
        check(tiny_model, backends=["vllm"], suites=["edge"], serve_args=flag)


@pytest.mark.parametrize("length", ["2k", "auto"])
def test_the_rust_front_end_gets_parsed_flags(check, copy_of, tmp_path, length):
    # A switch that vLLM had on by default would be forwarded, and refused.
    (tmp_path / "off.yaml").write_text("".join(f"{name}: false\n" for name in OFF_BY_DEFAULT))
    folder = copy_of("tiny").set_template("{% for m in messages %}{{ m.content }}{% endfor %}{{ mood }}")
    flags = (
        f"--trust-remote-code --generation-config vllm --override-generation-config.top_k 2 -O3 "
        f"--max-model-len {length} --default-chat-template-kwargs.mood calm --tensor-par 2 "
        f"--config {tmp_path}/off.yaml"
    )
    report = check(
        folder, backends=["vllm-rs"], suites=["chat"], serve_args=flags, template_kwargs={"mood": "calm"}
    )
    assert report.verdict == "pass", (report.not_run, report.findings)


def test_a_name_is_redirected_as_it_was_typed(copy_of, tiny_model, tmp_path, monkeypatch):
    """A worker reads its environment once, so this has one of its own."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typed").symlink_to(tiny_model)
    other = copy_of("tiny").set_template("other").set("config.json", max_position_embeddings=512)
    (tmp_path / "redirect.json").write_text(json.dumps({"typed": str(other.path)}))
    monkeypatch.setenv("VLLM_MODEL_REDIRECT_PATH", str(tmp_path / "redirect.json"))
    with Pool() as pool:
        runner = Runner(RunOptions(), pool)
        runner.add(Target(model="typed", backends=["vllm"], suites=["chat"]))
        runner.run(runner.jobs())
        report = runner.report()
    assert report.verdict == "fail" and report.models[0].backends[1].context == 512


@pytest.mark.parametrize("value", ["1", "auto"])
def test_the_environment_selects_the_rust_front_end(command, model_folder, tmp_path, value):
    arguments = ("--backend", "vllm", "--suite", "tabular", "--report", "r.json")
    done = command("check", model_folder("tinyllama"), *arguments, VLLM_USE_RUST_FRONTEND=value)
    assert done.returncode == 1, done.stdout
    report = read_report(tmp_path / "r.json")
    assert report.models[0].backends[1].mode == "rust front end"
    assert (only_error(report).cause, only_error(report).proven) == ("class-rebuilds-pipeline", True)


def test_auto_stays_with_python_where_vllm_would(command, model_folder, tmp_path):
    arguments = ("--backend", "vllm", "--suite", "tabular", "--report", "r.json", "--serve-args", "-asc 2")
    done = command("check", model_folder("tinyllama"), *arguments, VLLM_USE_RUST_FRONTEND="auto")
    assert done.returncode == 0, done.stdout
    notes = json.loads((tmp_path / "r.json").read_text())["models"][0]["notes"]
    assert any("Python front end (api-server-count)" in note for note in notes)


def test_the_gate_takes_a_rust_front_ends_report_only_in_that_environment(command, tiny_model):
    rust, gate = (
        {"VLLM_USE_RUST_FRONTEND": "1"},
        ("gate", "r.json", "--model", tiny_model, "--without=baseline,trained"),
    )
    assert command("check", tiny_model, "--report", "r.json", **rust).returncode == 0
    assert command(*gate, **rust).returncode == 0
    blocked = command(*gate)
    assert blocked.returncode == 1 and "the check had VLLM_USE_RUST_FRONTEND=1" in blocked.stdout
