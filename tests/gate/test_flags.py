"""The flags of `vllm serve`, as the report records them and the gate compares them. None of it needs vLLM."""

import msgspec
import pytest

from parity.backends import SWITCHES, BackendInfo
from parity.backends.serve_args import ServeFlags, read_serve_flags, split_serve_args
from parity.backends.sglang_args import read_sglang_flags
from parity.errors import InputError
from parity.gate.flags import other_flags, other_sglang_flags, other_variables
from parity.models import resolve_model
from parity.report import ModelReport
from parity.run.environment import this_environment
from parity.run.target import Target, read_suite_file

CHECKED = """--chat-template a.jinja --default-chat-template-kwargs '{"a": 1, "b": 2}' -tp 2"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"a.jinja": "A", "same.jinja": "A", "other.jinja": "B"}.items():
        (tmp_path / name).write_text(text)
    config = "chat_template: same.jinja\ndefault-chat-template-kwargs: {b: 2, a: 1}\nport: 80\nmodel: m\n"
    (tmp_path / "serve.yaml").write_text(config)


def flags(text):
    return read_serve_flags(split_serve_args(text))


def checked_with(text, **more):
    return ModelReport(name="m", verdict="pass", serve_args=flags(text), **more)


@pytest.mark.parametrize(
    "deployed",
    [
        CHECKED,
        "--config serve.yaml",
        "--config serve.yaml --tokenizer-mode auto --no-enable-prefix-caching -O3 --kv-cache-dtype fp8",
        """--default_chat_template_kwargs='{"b":2,"a":1}' \\\n  --chat-template=same.jinja --api-key k""",
    ],
)
def test_the_same_flags_in_another_spelling_pass(deployed):
    assert other_flags(checked_with(CHECKED), flags(deployed)) == []


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (
            "--chat-template other.jinja",
            "has --chat-template other.jinja, and the check had --chat-template a.",
        ),
        ("--chat-template /srv/a.jinja", "is not here"),
        ("--tokenizer-mode mistral", "the check had no --tokenizer-mode"),
        ("--max-model-len 4k", "--max-model-len 4k"),
        ("--a-flag-of-a-later-vllm", "--a-flag-of-a-later-vllm"),
        ("--log-prompts-reversed", "--log-prompts-reversed"),
        ("--kv-new-template x", "--kv-new-template"),
        ("--disable-sliding-window", "--disable-sliding-window"),
        ("--model org/other", "has --model org/other, which is neither"),
        ("--hf-overrides.model_type gpt_oss", "--hf-overrides.model_type"),
    ],
)
def test_any_other_flag_blocks(more, words):
    (reason,) = other_flags(checked_with(CHECKED), flags(f"--config serve.yaml {more}"))
    assert words in reason


KWARGS = "--default-chat-template-kwargs"


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("", "--config off.yaml", True),
        ("--trust-remote-code", "--config off.yaml", False),
        ("--max-model-len 8192", "--max-model-len 8K", True),
        ("--max-model-len 8192", "--max-model-len 8k", False),
        ("--max-model-len auto", "--max-model-len -1", True),
        (f"""{KWARGS} '{{"a": {{"b": false}}, "c": ["d"]}}'""", f"{KWARGS}.a.b false {KWARGS}.c+ d", True),
        (f"""{KWARGS} '{{"a": 1, "b": 2}}'""", f"""{KWARGS}.b 2 {KWARGS} '{{"a": 1}}'""", False),
        ("", "--config ignored.yaml", True),
        ("--config dashed.yaml", "--config ignored.yaml", False),
        ("--config ignored.yaml --no-cohere-is-reasoning-model", "--config ignored.yaml", False),
        (f"""{KWARGS} '{{"secretary": "Ann"}}'""", f"""{KWARGS} '{{"secretary": "Bob"}}'""", False),
        (f"{KWARGS}.password Ann", f"{KWARGS}.password Bob", False),
        ("--hf-overrides.secretary Ann", "--hf-overrides.secretary Bob", False),
    ],
)
def test_flags_count_by_what_vllm_makes_of_them(tmp_path, one, other, same):
    (tmp_path / "off.yaml").write_text("trust-remote-code: false\nenable-auto-tool-choice: false")
    (tmp_path / "ignored.yaml").write_text("cohere_is_reasoning_model: false")
    (tmp_path / "dashed.yaml").write_text("cohere-is-reasoning-model: false")
    for checked, deployed in ((one, other), (other, one)):
        assert (other_flags(checked_with(checked), flags(deployed)) == []) == same


def test_flags_as_an_earlier_release_recorded_them_pass(tmp_path):
    (tmp_path / "old.yaml").write_text("cohere_is_reasoning_model: false")
    deployed = flags(f"""--config old.yaml {KWARGS} '{{"secretary": "Ann"}}'""")
    recorded = {"--no-cohere-is-reasoning-model": [], KWARGS: ['{"secretary": "***"}']}
    model = ModelReport(name="m", verdict="pass", serve_args=ServeFlags(recorded, deployed.files))
    assert other_flags(model, deployed) == []


def test_a_config_may_name_only_a_model_with_the_checked_files(copy_of, tiny_model, tmp_path):
    def reasons(folder):
        (tmp_path / "named.yaml").write_text(f"model: {folder.path}")
        model = checked_with("--config named.yaml", files=resolve_model(tiny_model).digests())
        return other_flags(model, flags("--config named.yaml"))

    folder = copy_of("tiny")
    assert reasons(folder) == []
    assert "neither the model that was checked" in reasons(folder.set_template("other"))[0]


@pytest.mark.parametrize("name", ["VLLM_MODEL_REDIRECT_PATH", "VLLM_RUST_FRONTEND_PATH"])
@pytest.mark.parametrize("file", ["a.jinja", "not-there-yet"])
def test_a_variables_file_counts_by_its_content(name, file, tmp_path, monkeypatch):
    monkeypatch.setenv(name, file)
    checked = this_environment().switches
    assert other_variables(checked_on("vllm"), checked) == []
    (tmp_path / file).write_text("edited")
    assert "is not as it was at the check" in other_variables(checked_on("vllm"), checked)[0]
    assert other_variables(checked_on("vllm"), {each: checked[each] for each in SWITCHES}) == []


def test_a_file_that_changed_and_a_flag_that_went(tmp_path):
    model = checked_with(CHECKED)
    (tmp_path / "a.jinja").write_text("edited")
    assert other_flags(model, flags(CHECKED)) == [
        "the file of --chat-template a.jinja was changed after the check"
    ]
    assert len(other_flags(model, flags(""))) == 2


def test_flags_that_were_checked_must_be_named():
    (reason,) = other_flags(checked_with(CHECKED), None)
    assert "--chat-template a.jinja" in reason and "--serve-args" in reason and "-tp" not in reason
    assert other_flags(checked_with("", tokenizer_mode="hf"), None)
    assert other_flags(checked_with("-tp 2 --port 80"), None) == []


def test_our_own_tokenizer_mode_counts_as_the_flag():
    assert other_flags(checked_with("", tokenizer_mode="hf"), flags("--tokenizer-mode hf")) == []
    with pytest.raises(InputError, match="both hf and mistral"):
        Target(model="m", tokenizer_mode="hf", serve_args="--tokenizer-mode mistral").check()


@pytest.mark.parametrize(
    "text",
    [
        "--api-key S3CR S3CR2",
        "--api_key=S3CR",
        "--api-k S3CR",
        "--hf-token S3CR",
        "--config keys.yaml",
        """--kv-transfer-config '{"extra": {"password": "S3CR"}}'""",
        "--model-loader-extra-config.aws_secret_access_key S3CR",
        """--kv-transfer-config '{"clientSecret": "S3CR", "secretKey": "S3CR", "credentials": "S3CR"}'""",
        "--otlp-traces-endpoint https://me:S3CR@example.invalid",
    ],
)
def test_a_secret_is_not_recorded(tmp_path, text):
    (tmp_path / "keys.yaml").write_text("api-key: [S3CR]\nhf_token: S3CR")
    recorded = msgspec.json.encode(flags(text))
    assert b"***" in recorded and b"S3CR" not in recorded


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("vllm serve org/model -tp 2", "must start with a flag"),
        ("--chat-template 'a", "Check its quotes"),
        ("--config=serve.yaml", "Write --config FILE"),
        ("--config missing.yaml", "missing.yaml"),
        ("--config a.jinja", "holds no flags"),
        ("--config broken.yaml", r"broken.yaml, line \d: this is not valid YAML. Fix it.$"),
    ],
)
def test_bad_flags_name_their_cause(tmp_path, text, words):
    (tmp_path / "broken.yaml").write_text("port: 1\napi-key: [S3CR")
    with pytest.raises(InputError, match=words):
        flags(text)


def test_paths_in_a_suite_file_and_in_its_config_are_relative_to_it(tmp_path, monkeypatch):
    suite = 'model = "org/m"\nserve_args = "--config serve.yaml"\ntemplate_kwargs.enable_thinking = false'
    (tmp_path / "m.parity.toml").write_text(suite)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    target = read_suite_file(tmp_path / "m.parity.toml")
    assert target.serve_flags().flags["--chat-template"] == ["../same.jinja"]
    assert target.load_options.template_kwargs == '{"enable_thinking":false}'


def test_flags_that_no_backend_took_are_not_recorded_as_checked(check, model_folder):
    (model,) = check(model_folder("tiny"), suites=["long"], serve_args=CHECKED).models
    assert model.serve_args is None and any("--serve-args was not checked" in note for note in model.notes)


def test_template_arguments_do_not_change_a_snapshot(check, command, copy_of, tmp_path):
    folder = copy_of("tiny").set_template(
        "{% for each in messages %}{{ each.content }}{% endfor %}{{ mood }}"
    )
    assert command("record", folder, "--suite", "chat", "-o", "trained.jsonl").returncode == 0
    report = check(
        folder, suites=["chat"], against=str(tmp_path / "trained.jsonl"), template_kwargs={"mood": "calm"}
    )
    assert report.verdict == "pass", report.findings


def checked_on(backend):
    return ModelReport(name="m", verdict="pass", backends=[BackendInfo(backend)])


@pytest.mark.parametrize("name", SWITCHES)
def test_a_variable_must_be_the_same_at_the_check_and_at_the_gate(name, monkeypatch):
    unset = this_environment().switches
    monkeypatch.setenv(name, "1")
    given = this_environment().switches
    assert other_variables(checked_on("vllm"), given) == []
    assert f"has {name}=1, and the check had no {name}" in other_variables(checked_on("vllm"), unset)[0]
    assert other_variables(checked_on("rust"), unset) == []
    monkeypatch.delenv(name)
    assert f"has no {name}, and the check had {name}=1" in other_variables(checked_on("vllm-rs"), given)[0]


@pytest.mark.parametrize(
    ("name", "default", "other"),
    [("SGLANG_DEFAULT_THINKING", "False", "true"), ("SGLANG_PATCH_TOKENIZER", "true", "0")],
)
def test_the_variables_of_sglang_count_where_it_ran(name, default, other, monkeypatch):
    unset = this_environment().switches
    monkeypatch.setenv(name, other)
    given = this_environment().switches
    assert other_variables(checked_on("sglang"), given) == other_variables(checked_on("vllm"), unset) == []
    assert f"has {name}={other}, and" in other_variables(checked_on("sglang"), unset)[0]
    monkeypatch.setenv(name, default)
    assert other_variables(checked_on("sglang"), unset) == []
    assert f"the check had {name}={other}" in other_variables(checked_on("sglang"), given)[0]


def test_a_switch_that_is_off_is_as_one_that_is_not_set(monkeypatch):
    unset = this_environment().switches
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "0")
    assert other_variables(checked_on("vllm"), unset) == []
    monkeypatch.setenv("VLLM_PLUGINS", "")  # vLLM then loads no plugin, and otherwise all.
    assert len(other_variables(checked_on("vllm"), unset)) == 1


def test_a_report_of_the_first_release_blocks_only_on_a_variable_that_is_set_here(monkeypatch):
    recorded = {"PARITY_USE_RUST": "1", "NRL_USE_FASTOKENS": None, "VLLM_USE_FASTOKENS": None}
    assert other_variables(checked_on("vllm"), recorded) == []
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    assert len(other_variables(checked_on("vllm"), recorded)) == 1


def test_where_vllm_chooses_its_front_end_by_the_flags_they_all_count(monkeypatch):
    model, deployed = checked_with("-tp 2"), flags("-tp 2 --port 80 --api-server-count 2")
    assert other_flags(model, deployed) == []
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "auto")
    (reason,) = other_flags(model, deployed)
    assert "has --api-server-count 2" in reason


def test_an_adapter_counts_by_its_content_and_needs_its_switch(tmp_path):
    for folder, rank in (("one", 8), ("copy", 8), ("other", 16)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "adapter_config.json").write_text(f'{{"r": {rank}}}')
    checked = checked_with("--enable-lora --lora-modules a=one")
    for same in ("a=copy", """'{"name": "a", "path": "one"}'"""):
        assert other_flags(checked, flags(f"--enable-lora --lora-modules {same}")) == []
    for other in ("--enable-lora --lora-modules a=other", "--enable-lora --lora-modules b=one"):
        assert other_flags(checked, flags(other))
    assert other_flags(checked, flags("--enable-lora --lora-modules a=one --lora-target-modules o_proj"))
    assert "no --enable-lora" in other_flags(checked, flags("--lora-modules a=one"))[0]
    assert other_flags(checked_with(""), flags("--enable-lora --max-lora-rank 64")) == []
    earlier = ModelReport(name="m", verdict="pass", serve_args=ServeFlags({"--lora-modules": ["a=one"]}))
    assert other_flags(earlier, flags("--enable-lora --lora-modules a=one")) == []


def test_the_flags_of_sglang_are_compared(tmp_path):
    def reasons(deployed, model=None):
        given = None if deployed is None else read_sglang_flags(deployed)
        return " ".join(other_sglang_flags(model or checked, given))

    same = """--default-chat-template-kwargs '{"b":2,"a":1}' --chat-template=same.jinja --tp-size 8"""
    recorded = read_sglang_flags(CHECKED.replace("-tp", "--tp"))
    checked = ModelReport(name="m", verdict="pass", backends=[BackendInfo("sglang")], sglang_args=recorded)
    assert reasons(same) == reasons(f"{same} --model-path m --port 1 --served-model-name n") == ""
    assert "with --sglang-args" in reasons(None) and "has no --chat-template" in reasons("")
    assert "has --tool-call-parser qwen" in reasons(f"{same} --tool-call-parser qwen")
    assert "neither the model" in reasons(f"{same} --model-path other")
    assert "is not here" in reasons(f"{same} --chat-template gone.jinja")
    (tmp_path / "a.jinja").write_text("changed")
    assert "was changed after the check" in reasons(f"{same} --chat-template a.jinja")
    assert "no SGLang ran" in reasons(same, checked_with("")) and reasons(None, checked_with("")) == ""
