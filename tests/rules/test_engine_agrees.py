"""Each verdict of the smoke run, on an engine's results as plain values. gpu_smoke/ runs real engines."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from transformers import AutoTokenizer

from parity.backends import BackendInfo
from parity.cases import Chat, Encode
from parity.gate import Policy, judge
from parity.report import read_report
from parity.report.schema import Hardware
from parity.smoke import cells
from parity.smoke.engine import EngineRun, Generation
from tests.findings import only_error

ANSWER = "The tide is high."
OTHER_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model)


@pytest.fixture
def smoke(run_cli, tiny_model, tokenizer, monkeypatch):
    """Runs `parity smoke` on a correct engine's results, after `spoil` has changed them."""
    output = tokenizer.encode(ANSWER, add_special_tokens=False)

    def generation(prompt):
        if isinstance(prompt, Chat):
            ids = tokenizer.apply_chat_template(prompt.messages, add_generation_prompt=True)["input_ids"]
        else:
            ids = tokenizer.encode(prompt.text) if isinstance(prompt, Encode) else prompt.ids
        return Generation(ids, output, ANSWER, output, ANSWER)

    def run(spoil=lambda run: None, *flags, model=tiny_model):
        def results(session, options, prompts):
            stock, swapped = ({part: list(map(generation, prompts[part])) for part in prompts} for _ in "12")
            info, hardware = (
                BackendInfo("vllm-engine", ["generate"]),
                Hardware("cuda", "A100", "half", "real", cuda="13.0"),
            )
            made = EngineRun(info, hardware, True, None, stock, swapped, {"encode": 1, "stream": 1})
            spoil(made)
            return made

        monkeypatch.setattr(cells, "run_engines", results)
        done = run_cli("smoke", model, "--backend=rust", "--suite=long", "--report=r.json", *flags)
        report = read_report(Path("r.json"))
        assert done.exit_code == {"pass": 0, "fail": 1, "incomplete": 3}[report.verdict]
        return report

    return run


def changed(part, engines=("stock", "swapped"), **fields):
    """Returns a fault in the last generation of one cell."""

    def spoil(run):
        for generations in (getattr(run, engine)[part] for engine in engines):
            generations[-1] = replace(generations[-1], **fields)

    return spoil


def engine_cells(report):
    return {cell.suite: cell for cell in report.models[0].cells if cell.backend == "vllm-engine"}


def test_a_correct_engine_passes_in_every_mode_and_for_a_chat(smoke, tiny_model):
    report = smoke()
    by_suite = engine_cells(report)
    assert report.verdict == "pass" and len(by_suite) == 4
    of_chat = by_suite.pop("smoke:chat").operations
    assert of_chat == {"guard": 2, "chat": 1, "stream": 3, "decode": 1, "generate": 1}
    assert all(
        {"ids", "encode", "stream", "generate"} <= cell.operations.keys() for cell in by_suite.values()
    )
    assert not any("GPU" in each.text for each in judge(report, str(tiny_model), ["gpu"], Policy()).reasons)


def test_a_damaged_artifact_that_loads_fails(smoke):
    report = smoke(lambda run: setattr(run, "damage_was_refused", False))
    assert "damaged artifact" in only_error(report).summary


def test_a_guard_that_stops_the_engine_fails(smoke):
    report = smoke(lambda run: vars(run).update(stopped="its EOS ID differs", stock={}, swapped={}))
    assert only_error(report).cause == "wrong-tokenizer-served"
    assert not any("generate" in cell.operations for cell in engine_cells(report).values())
    reworded = smoke(lambda run: vars(run).update(stopped="in other words"))
    another = smoke(lambda run: vars(run).update(stopped="its EOS ID differs", difference="0a1b"))
    assert only_error(reworded).id == only_error(report).id != only_error(another).id


@pytest.mark.parametrize(
    ("part", "fault", "words"),
    [
        ("tabular", {"prompt_ids": [0, 0, 50]}, "different prompt token IDs"),
        ("chat", {"prompt_ids": [50]}, "different prompt token IDs"),
        ("grouped", {"text": "The tide is high"}, "do not decode to"),
        ("chat", {"streamed_text": "Thetide is high."}, "do not decode to"),
    ],
)
def test_an_engine_that_differs_from_transformers_fails(smoke, needs_vllm, part, fault, words):
    error = only_error(smoke(changed(part, **fault)))
    assert words in error.summary and error.suites == [f"smoke:{part}"] and not error.proven
    assert [side.name for side in error.witness.sides] == ["hf", "vllm-engine"]


def test_an_engine_that_changes_a_prompt_of_ids_fails(smoke, needs_vllm):
    def doubles_bos(run):
        for generations in (run.stock["tabular"], run.swapped["tabular"]):
            generations[0] = replace(generations[0], prompt_ids=[0, *generations[0].prompt_ids])

    assert only_error(smoke(doubles_bos)).witness.case.operation == "ids"


def test_a_serve_flag_is_proven_to_be_the_cause_on_the_front_end(smoke, tokenizer, needs_vllm):
    (template := Path("other.jinja").absolute()).write_text(OTHER_TEMPLATE)
    served = tokenizer.apply_chat_template(cells._MESSAGES, chat_template=OTHER_TEMPLATE)["input_ids"]
    report = smoke(changed("chat", prompt_ids=served), f"--serve-args=--chat-template {template}")
    error = only_error(report)
    assert error.cause == "template-source" and error.proven and error.suites == ["smoke:chat"]
    assert "--chat-template" in report.models[0].serve_args.flags


@pytest.mark.parametrize("fault", [{"prompt_ids": [50], "ids": [51]}, {"text": "x"}, {"streamed_text": "x"}])
def test_an_engine_that_differs_on_our_core_fails(smoke, fault):
    error = only_error(smoke(changed("tabular", ["swapped"], **fault)))
    assert error.cause == "implementation-gap" and "Rust core" in error.summary


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda run: run.core_calls.update(stream=0), "did not run on the Rust core"),
        (lambda run: run.core_calls.clear(), "did not run on the Rust core"),
        (changed("tabular", streamed_ids=[], streamed_text=""), "no token IDs"),
        (changed("tabular", ["swapped"], ids=[51], text="x"), "two greedy runs"),
    ],
)
def test_what_shows_nothing_about_the_tokenizer_is_incomplete(smoke, spoil, words):
    report = smoke(spoil)
    assert report.verdict == "incomplete" and words in report.not_run[0].reason


def test_what_was_not_judged_is_noted(smoke):
    report = smoke(changed("chat", text=None, streamed_text=None), "--tokenizer-mode=mistral")
    notes = " ".join(report.models[0].notes)
    assert "its text was not checked" in notes and "mode hf, and not mistral" in notes


def test_a_model_with_no_template_is_sent_no_chat(smoke, copy_of):
    folder = copy_of("tiny")
    (folder / "chat_template.jinja").unlink()
    report = smoke(model=folder)
    assert report.verdict == "pass" and engine_cells(report)["smoke:chat"].status == "not-applicable"
