"""A real llama-server: started for a GGUF file by `gguf:FILE`, and found at a URL."""

import json
import shutil
from pathlib import Path

import gguf
import psutil
import pytest

from parity.backends.worker.gguf_file import read_header, write_stand_in
from parity.report import read_report
from tests.findings import errors
from tests.ggufs import LLAMA_SERVER, write_gguf
from tests.servers import running

pytestmark = pytest.mark.xdist_group("llama.cpp")
needs_llama_cpp = pytest.mark.skipif(not LLAMA_SERVER, reason="llama-server is not installed: make llama.cpp")
QUICK = ["chat"]
ANSWERED = {"messages": [{"role": "user", "content": "Tide?"}, {"role": "assistant", "content": "At 14."}]}


@pytest.fixture(autouse=True, scope="module")
def _program():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARITY_LLAMA_SERVER", LLAMA_SERVER or "")
        yield


@pytest.fixture(scope="module")
def _workers():
    """These workers see the variable above, which the session's may have started before."""
    from parity.backends import Pool

    with Pool() as shared:
        yield shared


@pytest.fixture(scope="module")
def correct(model_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "sound.gguf"
    return write_gguf(path, model_folder("smollm3"), "llama-bpe", add_bos=False)


@pytest.fixture
def found(check, model_folder, tmp_path):
    """Checks a model against its GGUF, and returns the errors by cause. Each has to be proven."""

    def run(model, suites, *arguments, **options):
        file = write_gguf(tmp_path / "model.gguf", model_folder(model), *arguments, **options)
        report = check(model_folder(model), backends=[f"gguf:{file}"], suites=suites)
        assert report.verdict == "fail" and all(each.proven for each in errors(report))
        return {each.cause: each for each in errors(report)}

    return run


@needs_llama_cpp
def test_a_correct_gguf_passes_every_suite(check, model_folder, correct):
    report = check(model_folder("smollm3"), backends=[f"gguf:{correct}"])
    assert (report.verdict, report.not_run) == ("pass", [])
    cells = [cell for cell in report.models[0].cells if cell.backend.startswith("gguf:")]
    assert all(
        sum(cell.operations.get(name, 0) for cell in cells) > 30 for name in ("encode", "chat", "decode")
    )
    warned = " ".join(each.summary for each in report.findings if each.proven)
    assert "the template engine of llama.cpp prints a tool" in warned and "older Unicode" in warned
    assert "llama.cpp" in report.models[0].backends[1].versions


@needs_llama_cpp
@pytest.mark.parametrize(
    ("model", "causes"),
    [("tinyllama", {"bos-eos-count", "prefix-after-special"}), ("mistral", {"prefix-after-special"})],
)
def test_the_prefixes_of_sentencepiece(found, model, causes):
    by_cause = found(model, ["chat", "edge"])
    assert by_cause.keys() == {*causes, "prefix-at-start"}
    assert by_cause["prefix-at-start"].witness.text.startswith((" ", "▁"))


@needs_llama_cpp
@pytest.mark.long
def test_the_name_of_the_split_pattern(found):
    (finding,) = found("smollm3", ["vocabulary"], "smaug-bpe").values()
    assert "`smaug-bpe`" in finding.summary and "`llama-bpe`" in finding.proof


@needs_llama_cpp
def test_a_bos_that_the_name_brings_with_it(found):
    assert found("smollm3", QUICK, "llama-bpe").keys() == {"bos-eos-count"}


@needs_llama_cpp
def test_where_llama_cpp_agrees_with_the_file_and_transformers_does_not(found):
    assert found("smollm2", ["edge"], "smollm").keys() == {"class-rebuilds-pipeline"}


@needs_llama_cpp
def test_an_added_token_with_a_normal_type(found):
    retype = {"<think>": gguf.TokenType.NORMAL}
    by_cause = found("smollm3", ["added-tokens"], "llama-bpe", add_bos=False, retype=retype)
    assert (
        by_cause.keys() == {"added-token-flags"} and by_cause["added-token-flags"].witness.text == "<think>"
    )


@needs_llama_cpp
def test_another_template_in_the_gguf(found):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    assert "template-source" in found("smollm3", QUICK, "llama-bpe", add_bos=False, template=template)


@needs_llama_cpp
def test_a_gguf_that_stops_on_another_token(check, copy_of, tiny_model, tmp_path):
    earlier = copy_of("tiny").path
    config = earlier / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"eos_token": "<|turn|>"}))
    file = write_gguf(tmp_path / "a.gguf", earlier, "gpt-2")
    report = check(tiny_model, backends=[f"gguf:{file}"], suites=QUICK)
    stops = [each.summary for each in errors(report) if each.stage == "special IDs"]
    assert stops == ["llama.cpp stops on <|turn|> (3), and the folder does not"]


@needs_llama_cpp
def test_the_gate_is_bound_to_the_tokenizer_and_not_to_the_weights(command, copy_of, correct, tmp_path):
    folder = copy_of("smollm3").path
    file = Path(shutil.copy(correct, folder / "q4.gguf"))
    (tmp_path / "pyproject.toml").write_text('[tool.parity]\nrequire_suites = ["chat"]\n')
    before = {each.pid for each in psutil.process_iter() if each.name() == "llama-server"}
    done = command("check", folder, "--backend", f"gguf:{file}", "--suite", "chat", "--report", "r.json")
    assert done.returncode == 0 and "not checked" not in done.stdout
    assert {each.pid for each in psutil.process_iter() if _is_live_server(each)} <= before

    def gate(required="gguf"):
        done = command(
            "gate", "r.json", "--model", folder, "--require", required, "--without=baseline,trained"
        )
        return done.returncode, done.stdout

    write_gguf(file, folder, "llama-bpe", add_bos=False, weight=0.5)
    write_gguf(folder / "q8.gguf", folder, "llama-bpe", add_bos=False)
    assert gate()[0] == 0
    write_gguf(folder / "q8.gguf", folder, "qwen2", add_bos=False)
    assert gate()[0] == 3 and "q8.gguf was not checked" in gate()[1]
    write_gguf(file, folder, "llama-bpe", add_bos=False, template="{{ messages }}")
    assert gate("hf")[0] == 1 and "q4.gguf was changed after the check" in gate("hf")[1]
    file.unlink()
    assert gate("hf")[0] == 1


def _is_live_server(process):
    return process.name() == "llama-server" and process.status() != psutil.STATUS_ZOMBIE


@needs_llama_cpp
def test_a_url_is_recognised_and_users_chats_are_compared(check, model_folder, correct, tmp_path):
    (chats := tmp_path / "chats.jsonl").write_text(json.dumps(ANSWERED))
    command = [LLAMA_SERVER, "--model", correct, "--host", "127.0.0.1", "--offline", "--no-warmup"]
    with running(command, tmp_path / "log", ready="server is listening") as (url, _):
        own = check(model_folder("smollm3"), backends=[url], suites=["tabular"], chats=[{"file": str(chats)}])
        other = check(model_folder("tiny"), backends=[url], suites=["tabular"])
    assert own.verdict == "pass" and "llama.cpp" in own.models[0].backends[1].versions
    (cell,) = (each for each in own.models[0].cells if (each.suite, each.backend) == ("chats:chats", url))
    assert cell.operations["chat"] == 1 and any(
        "--no-prefill-assistant" in each for each in own.models[0].notes
    )
    assert [each.cause for each in errors(other)] == ["wrong-tokenizer-served"]


def test_a_gguf_that_was_not_checked_is_named(check, copy_of):
    folder = copy_of("tiny").path
    (folder / "Q4").mkdir()
    write_gguf(folder / "Q4" / "model.GGUF", folder, "gpt-2")
    writer = gguf.GGUFWriter(folder / "mmproj.gguf", "clip")
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.close()
    (note,) = (each for each in check(folder, suites=["tabular"]).models[0].notes if "GGUF" in each)
    assert note.startswith("Q4/model.GGUF was not checked")


def test_the_stand_in_holds_the_same_tokenizer_for_the_gguf_library(tiny_model, tmp_path):
    original = write_gguf(tmp_path / "a.gguf", tiny_model, "gpt-2")
    write_stand_in(read_header(original), tmp_path / "b.gguf")
    before, after = (
        {key: each.contents() for key, each in gguf.GGUFReader(path).fields.items() if "tokenizer." in key}
        for path in (original, tmp_path / "b.gguf")
    )
    assert before == after and {"tokenizer.ggml.merges", "tokenizer.chat_template"} <= before.keys()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda content: content[:2000], "cut short"),
        (lambda content: b"", "cut short"),
        (lambda content: content[:16] + b"\xff" * 64 + content[80:], "cut short"),
        (lambda content: content[:4] + b"\0\0\0\3" + content[8:], "little-endian"),
    ],
)
def test_a_damaged_gguf_is_bad_input(run_cli, tiny_model, tmp_path, damage, said):
    file = write_gguf(tmp_path / "bad.gguf", tiny_model, "gpt-2")
    file.write_bytes(damage(file.read_bytes()))
    done = run_cli("check", tiny_model, "--backend", f"gguf:{file}", "--suite", "chat")
    assert done.exit_code == 2 and "bad.gguf" in done.output and said in done.output


def test_without_llama_server_the_run_is_incomplete(command, tiny_model, tmp_path, monkeypatch):
    file = write_gguf(tmp_path / "a.gguf", tiny_model, "gpt-2")
    monkeypatch.delenv("PARITY_LLAMA_SERVER")
    monkeypatch.setenv("PATH", str(tmp_path))
    done = command("check", tiny_model, "--backend", f"gguf:{file}", "--suite", "chat", "--report", "r.json")
    assert done.returncode == 3 and "Install llama.cpp" in done.stdout
    assert read_report(tmp_path / "r.json").models[0].ggufs == {}
