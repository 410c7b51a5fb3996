"""Each trainer of TRL, through the callback and through `--trained`, and the rows that are picked."""

import shutil

import pytest

from parity.run import Target
from parity.run.serve_config import derive_config
from parity.run.session import Session
from tests.callback.outputs import SECRET, SNAPSHOT, read, recorded_rows
from tests.findings import errors

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("callback")]
WITH_TOOLS = ["packed with tools", "wrapped with tools", "DPO", "DPO on a stream", "KTO", "Reward"]
BRIEF = {"enable_thinking": False}


@pytest.fixture
def prepared(trainings, check):
    def run(name, model=None, **target):
        rows = [{"file": str(trainings / name / "prepared")}]
        return check(model or trainings / name / "model", suites=[], backends=[], trained=rows, **target)

    return run


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_system_prompts_tools_and_arguments_are_compared(trainings, release, name):
    out = trainings / name
    assert read(out, "warnings") == [] and SECRET not in (out / SNAPSHOT).read_text()
    for source in (row.source for row in recorded_rows(out)):
        assert source.messages[0]["role"] == "system" and source.tools and source.template_kwargs == BRIEF
    report, _ = release(name)
    assert not [each for each in errors(report) if each.rule.startswith("trained-")]
    (cell,) = [each for each in report.models[0].cells if each.data and each.backend == "hf"]
    assert cell.counts.agreed == cell.counts.read == len(recorded_rows(out))


@pytest.mark.parametrize("name", ["DPO on texts", "Reward on texts"])
def test_preferences_between_texts_pass(release, prepared, name):
    assert not release(name)[1] and prepared(name, served_as="completions").verdict == "pass"


@pytest.mark.parametrize("name", ["DPO", "KTO", "Reward"])
def test_what_a_trainer_prepared_is_read_and_compared(trainings, prepared, copy_of, name):
    report = prepared(name)
    (summary,) = [each for each in report.models[0].trained if each.name.endswith("prepared")]
    assert not errors(report) and (summary.rows, summary.with_source, summary.prompts) == (16, 16, 16)
    template = (trainings / name / "model" / "chat_template.jinja").read_text()
    without_tools = copy_of("tiny").set_template(template.replace("if tools", "if false"))
    assert "template-source" in {each.cause for each in errors(prepared(name, without_tools))}


def test_a_scan_takes_preferences_for_trained_rows(trainings, run_cli):
    out = trainings / "DPO on texts"
    done = run_cli("scan", out / "model", out / "prepared", "--served-as", "completions")
    assert done.exit_code == 0 and "as trained rows" in done.output, done.output


@pytest.mark.parametrize("name", ["DPO", "GRPO"])
def test_training_is_the_same_bit_for_bit(trainings, name):
    assert read(trainings / name, "seen") == read(trainings / f"{name} alone", "seen")


def test_a_cut_rejected_answer_is_a_warning_with_the_rate_and_a_cut_chosen_one_an_error(release):
    report, _ = release("DPO, rejected cut")
    (cut,) = [each for each in report.findings if each.cause == "loss-mask"]
    assert cut.severity == "warning" and "1 of 8 rejected answers (12.5%)" in cut.summary
    assert "loss-mask" in {each.cause for each in errors(release("DPO, chosen cut")[0])}


@pytest.mark.parametrize("left", [SNAPSHOT, "training_args.bin", None])
def test_saved_rows_are_cut_as_the_collator_cut_them(trainings, prepared, cli, tmp_path, left):
    name = "DPO, chosen cut"
    others = shutil.ignore_patterns(*{SNAPSHOT, "training_args.bin"} - {left})
    model = shutil.copytree(trainings / name / "model", tmp_path / "model", ignore=others)
    report = prepared(name, model)
    (cell,) = [each for each in report.models[0].cells if each.suite == "trained:prepared"]
    assert (cell.counts.differed, cell.counts.agreed) == ((1, 15) if left else (0, 0))
    assert report.verdict == ("fail" if left else "incomplete")
    scan = ("scan", model, trainings / name / "prepared", "--backend=hf")
    assert cli.run(*scan) == (1 if left else 3), cli.output
    assert (cli.run(*scan, "--max-length=300"), cli.run(*scan, "--max-length=0")) == (1, 0)


@pytest.mark.parametrize(("name", "causes"), [("ORPO", set()), ("CPO, cut", {"loss-mask"})])
def test_the_rows_of_orpo_and_cpo_are_compared(trainings, release, prepared, name, causes):
    assert [row.rejected for row in recorded_rows(trainings / name)[:4]] == [False, False, True, True]
    for report in (release(name)[0], prepared(name)):
        assert {each.cause for each in errors(report)} == causes and report.models[0].compared("trained")


def test_a_sample_of_gkd_may_be_cut_off_as_one_of_grpo_may(trainings, release):
    assert {row.sampled for row in recorded_rows(trainings / "GKD")} == {True, False}
    assert not errors(release("GKD")[0])


def test_a_trainer_whose_rows_cannot_be_read_does_not_pass(trainings, check):
    assert "records only the tokenizer" in read(trainings / "online DPO", "warnings")[0]
    report = check(trainings / "online DPO" / "model", suites=["invariants"])
    assert report.verdict == "incomplete" and "no trained row was compared" in report.not_run[0].reason


@pytest.mark.parametrize("name", ["GRPO", "RLOO", "Distillation", "GRPO with tools"])
def test_the_prompts_samples_and_arguments_of_reinforcement_learning_are_recorded(trainings, name):
    rows = recorded_rows(trainings / name)
    assert len(rows) >= 4 and all(row.sampled and row.source.template_kwargs == BRIEF for row in rows)
    assert {bool(row.source.tools) for row in rows} == {name == "GRPO with tools"}
    assert "error: the IDs" not in "".join(read(trainings / name, "warnings"))
    assert SECRET not in (trainings / name / SNAPSHOT).read_text()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("GRPO in three turns", []),
        ("GRPO with calls of its own spelling", ["warning: a server writes an earlier sampled turn"]),
        ("GRPO that loses a newline", ["error: the IDs before a trained answer"]),
    ],
)
def test_every_sampled_turn_is_recorded_and_compared(trainings, name, said):
    for row in recorded_rows(trainings / name):
        assert len(row.trained) == 3 and [each["role"] for each in row.source.messages].count("tool") == 2
    warnings = "".join(read(trainings / name, "warnings"))
    said = [*said, "warning: vLLM drops a tool's keys"]  # The tool has a return annotation.
    assert warnings.count("fix:") == len(said) and all(each in warnings for each in said)


def test_the_prompts_of_grpo_are_compared_with_those_that_are_served(release, tiny_model):
    report, _ = release("GRPO")
    assert not [each for each in errors(report) if each.rule.startswith("trained-")]
    assert report.models[0].compared("trained")
    assert "template-source" in {each.cause for each in errors(release("GRPO", tiny_model)[0])}
    assert "bos-eos-count" in {each.cause for each in errors(release("GRPO on rendered prompts")[0])}


def test_calls_of_tools_that_no_prompt_declares_block_the_release(release):
    report, reasons = release("tools in another column")
    assert reasons and "trained-tools" in {each.rule for each in errors(report)}


@pytest.mark.parametrize("name", ["rare in a table", "rare in a stream"])
def test_one_row_of_each_kind_and_the_longest_are_recorded(trainings, name):
    sources = [row.source for row in recorded_rows(trainings / name)]
    assert len(sources) == 2 + 6 and "Held out" not in str(sources)
    for words in ("'enable_thinking': False", "sailor", "look_up", "Monday", "Tides turn", "noon. At noon"):
        assert words in str(sources)


@pytest.mark.usefixtures("needs_vllm")
@pytest.mark.parametrize(("name", "is_needed"), [("substituted", True), ("substituted alike", False)])
def test_serve_config_gives_trls_template_if_the_saved_one_renders_otherwise(trained, pool, name, is_needed):
    out = trained(name)
    session = Session(Target(model=str(out / "model"), backends=[], against=str(out / SNAPSHOT)), pool)
    assert ("--chat-template" in [each.name for each in derive_config(session, "vllm").flags]) == is_needed
