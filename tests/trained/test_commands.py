"""Each trainer's layout, and trained rows in `scan`, `repro`, suite files and the views."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from parity.errors import InputError
from parity.redaction import set_redacting
from parity.report.html import render_html
from parity.report.terminal import render_terminal
from parity.run import DataFile, Runner, RunOptions, Target, read_suite_file
from parity.run.replay import Choices, replay
from parity.run.repro_file import read_repro
from parity.run.rows.streaming import ScanOptions
from parity.run.scan import scan_report
from tests.findings import errors, faulty, only_error
from tests.tiny_model import TEMPLATE
from tests.trained.rows import CHAT, chat_row, pair_row, seen, write_rows

PASS = ("pass", [])
LAYOUTS = {
    "labels": lambda ids, mask: {
        "input_ids": ids,
        "labels": [a if b else -100 for a, b in zip(ids, mask, strict=True)],
    },
    "two masks": lambda ids, mask: {
        "input_ids": ids,
        "completion_mask": [True] * len(ids),
        "assistant_masks": mask,
    },
    "left padding": lambda ids, mask: {
        "input_ids": [7, 7, *ids],
        "loss_mask": [0, 0, *mask],
        "attention_mask": [0, 0, *[1] * len(ids)],
    },
    "shift_labels": lambda ids, mask: {
        "input_ids": ids,
        "shift_labels": [a if b else -100 for a, b in zip(ids[1:], mask[1:], strict=True)] + [-100],
    },
    "NeMo-RL": lambda ids, mask: {
        "token_ids": [[*ids, 0, 0]],
        "token_loss_mask": [[*map(float, mask), 0.0, 0.0]],
        "input_lengths": [len(ids)],
        "idx": 0,
    },
}


@pytest.fixture
def scanned(pool, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))

    def run(path, backends=("rust",), served_as=None, **options):
        files = [DataFile(file=str(path))]
        target = Target(model=str(tiny_model), backends=list(backends), trained=files, served_as=served_as)
        runner = Runner(RunOptions("scan", repro_folder=tmp_path / "repro"), pool)
        return scan_report(runner, target, None, ScanOptions(workers=1, batch_bytes=2048, **options))

    return run


@pytest.fixture
def mixed(tiny, tmp_path):
    """A file of correct rows, with three faults among them."""
    rows = [chat_row(tiny, [CHAT[0] | {"content": f"Tide {at}?"}, *CHAT[1:]], at % 2) for at in range(40)]
    for at in (3, 30):
        rows[at]["labels"][-1] = -100
    rows[17] = chat_row(tiny, chat_template=TEMPLATE.replace("'\\n' }}", "': ' }}"))
    rows[21]["input_ids"][5] = 9000
    return write_rows(tmp_path / "mixed.jsonl", [*rows, {"input_ids": "many"}])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_row(judged, tiny, tmp_path, layout):
    row = chat_row(tiny, source=False)
    ids, mask = row["input_ids"], [int(label != -100) for label in row["labels"]]
    pq.write_table(pa.Table.from_pylist([LAYOUTS[layout](ids, mask)]), tmp_path / "rows.parquet")
    report = judged(tmp_path / "rows.parquet")
    (summary,) = report.models[0].trained
    assert seen(report) == PASS
    assert (summary.tokens, summary.trained_tokens, summary.prompts) == (len(ids), sum(mask), 2)
    assert only_error(judged([LAYOUTS[layout](ids, [*mask[:-1], 0])])).cause == "loss-mask"


def test_each_row_of_a_batch_is_judged_with_its_own_source(judged, tiny):
    rows = [chat_row(tiny), chat_row(tiny, CHAT[:2])]
    batch = {name: [row[name] for row in rows] for name in rows[0]}
    report = judged([batch])
    assert seen(report) == PASS and report.models[0].trained[0].with_source == 2
    batch["labels"][1][-1] = -100
    assert only_error(judged([batch])).cases == 1


def test_a_list_that_numpy_shortened_is_refused_with_its_column(judged, tmp_path):
    (tmp_path / "rows.csv").write_text('input_ids,labels\n"[ 1 2 ... 8 9]","[ 1 2 ... 8 9]"\n')
    with pytest.raises(InputError, match="`input_ids` was shortened"):
        judged(tmp_path / "rows.csv")


@pytest.mark.parametrize("column", ["loss_mask", "attention_mask", "position_ids", "seq_lengths"])
def test_a_column_of_another_length_is_an_error(judged, tiny, column):
    row = chat_row(tiny, source=False)
    assert "out of step" in only_error(judged([row | {column: [1] * (len(row["labels"]) + 1)}])).summary


def test_a_sampled_answer_that_met_its_limit_is_a_warning(judged, tiny):
    row = chat_row(tiny, source=False)
    cut = LAYOUTS["NeMo-RL"](row["input_ids"][:-3], [int(label != -100) for label in row["labels"][:-3]])
    report = judged([cut])
    assert seen(report) == ("pass", [("warning", "loss-mask")])
    assert "not checked: 'idx'" in " ".join(report.models[0].notes)


def test_our_own_frames_pass(command, judged, tiny_model, tmp_path):
    (tmp_path / "t.csv").write_text("name,city\nAda,Paris\nBo,Oslo\n")
    for name in ("frames.parquet", "frames.json"):
        assert command("frames", tiny_model, "--table", "t.csv", "-o", name, "--no-cache").returncode == 0
        report = judged(tmp_path / name)
        assert seen(report) == PASS and report.models[0].trained[0].prompts == 1


def test_a_scan_finds_what_a_check_finds(judged, scanned, mixed):
    def found(report):
        places = report.models[0].scan.places if report.kind == "scan" else report.models[0].places
        return [(each.cause, each.summary, each.cases, places.get(each.id)) for each in report.findings]

    check, scan = judged(mixed, backends=["rust"]), scanned(mixed)
    assert found(scan) == found(check) == found(scanned(mixed))
    assert sorted((cause, places) for cause, _, _, places in found(scan)) == [
        ("input-handling", None),
        ("loss-mask", [f"{mixed}, line 4", f"{mixed}, line 31"]),
        ("stale-token-ids", [f"{mixed}, line 22"]),  # It has an unknown ID,
        ("stale-token-ids", [f"{mixed}, line 22"]),  # and lacks the token in whose place that stands.
        ("template-source", [f"{mixed}, line 18"]),
    ]
    assert scan.models[0].trained == check.models[0].trained
    assert (scan.models[0].scan.data, scan.models[0].scan.rows) == ("trained", 40)
    assert "Tokens in a document" in render_html(scan)


def test_a_document_is_joined_across_the_batches_of_a_scan(scanned, tiny, tmp_path):
    whole = {name: values * 30 for name, values in chat_row(tiny, source=False).items()}
    cuts = range(0, len(whole["labels"]), 17)
    rows = [{name: values[at : at + 17] for name, values in whole.items()} for at in cuts]
    report = scanned(write_rows(tmp_path / "wrapped.jsonl", rows))
    assert seen(report) == PASS and report.models[0].trained[0].prompts == 60


def test_an_interrupted_scan_resumes(scanned, mixed):
    def interrupt(step, share):
        if step.endswith(" rows") and int(step.split()[0]) > 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scanned(mixed, progress=interrupt)
    said = []
    resumed, whole = scanned(mixed, say=said.append), scanned(mixed)
    assert any("resuming after" in each for each in said)
    assert (resumed.findings, resumed.models) == (whole.findings, whole.models)


def test_a_backend_that_serves_another_prompt(judged, scanned, tiny, tmp_path, plug_in):
    row = pair_row(tiny.encode("The tide"), [1], prompt="The tide", completion="")
    path = write_rows(tmp_path / "rows.jsonl", [chat_row(tiny), row])
    backend = plug_in("lossy", faulty(encode="ids = ids[1:] if case['add_special_tokens'] else ids"))
    for report in (
        judged(path, backends=[backend], served_as="completions"),
        scanned(path, [backend], "completions"),
    ):
        finding = only_error(report)
        assert (finding.cause, finding.backends, finding.witness.origin) == (
            "bos-eos-count",
            [backend],
            f"{path}, line 2",
        )


def test_the_views_mark_the_trained_tokens_unless_redacted(judged, scanned, tiny, mixed):
    row = pair_row(tiny.encode("The tide"), tiny.encode(" is low", add_special_tokens=False))
    report = judged([row], served_as="completions")
    pieces, marks = [
        line for line in render_terminal(report).splitlines() if re.match("  row +<|    =", line)
    ]
    assert pieces.index("Ġis") == marks.index("=", 8) and marks.count("^") == 1
    first_screen = render_html(report).partition("<h2>Details")[0]
    assert first_screen.count('class="token trained') == sum(each != -100 for each in row["labels"])
    assert "served (hf)" in render_terminal(judged(mixed)) and "served (hf)" in render_html(judged(mixed))
    set_redacting(True)
    redacted = scanned(mixed)
    assert len(errors(redacted)) == 4 and "line 31" in render_terminal(redacted)
    assert "3 problems to fix" in render_terminal(redacted)
    assert all(each.witness.case is None for each in redacted.findings) and "Tide" not in render_html(
        redacted
    )


def test_a_finding_replays_until_the_model_serves_what_was_trained(judged, pool, copy_of, tiny):
    template = TEMPLATE.replace("'\\n' }}", "'\\t' }}").replace("assistant\\n", "assistant\\t")
    repro = read_repro(Path(only_error(judged([chat_row(tiny, chat_template=template)])).repro))
    fixed, broken = copy_of("tiny").set_template(template), copy_of("tiny").set_template("{{ 1/0 }}")
    codes = [replay(repro, Choices(model), pool).exit_code for model in (None, str(fixed), str(broken))]
    assert codes == [1, 0, 3]


def test_the_commands_from_a_record_to_its_replay(command, tiny_model, mixed, tmp_path):
    done = command("record", tiny_model, "--trained", mixed, "--suite", "streaming", "-o", "s.jsonl")
    assert "40 trained rows" in done.stdout
    done = command(
        "scan", tiny_model, mixed, "--as", "trained", "--backend", "hf", "--no-cache", "--report", "r.json"
    )
    repro = json.loads((tmp_path / "r.json").read_text())["findings"][0]["repro"]
    replayed = command("repro", repro)
    assert (done.returncode, replayed.returncode) == (1, 1) and "= trained" in replayed.stdout


def test_a_suite_file_names_its_rows_beside_it(tmp_path):
    (tmp_path / "a.parity.toml").write_text('model = "org/name"\n[[trained]]\nfile = "prepared"\n')
    ((name, (kind, data)),) = read_suite_file(tmp_path / "a.parity.toml").own_suites.items()
    assert (name, kind, Path(data.sources[0]).resolve()) == (
        "trained:prepared",
        "trained",
        tmp_path / "prepared",
    )


@pytest.mark.parametrize("kind", ["texts", "chats", "tables"])
def test_ids_beside_other_data_are_not_ignored_in_silence(check, tiny, tiny_model, tmp_path, kind):
    path = write_rows(tmp_path / "rows.jsonl", [chat_row(tiny) | {"text": "Hello"}])
    report = check(tiny_model, suites=[], **{kind: [{"file": str(path)}]})
    assert any("`input_ids` were not checked as IDs. --trained" in note for note in report.models[0].notes)


@pytest.mark.parametrize(
    "log",
    [
        {"prompt": "Hi", "prompt_token_ids": [5, 6]},
        {"request": {"messages": CHAT[:1]}, "response": {"choices": []}},
        {"turns": [{"prompt_token_ids": [5], "token_ids": [6]}]},
    ],
)
def test_a_log_is_no_table(check, tiny_model, tmp_path, log):
    path = write_rows(tmp_path / "log.jsonl", [log] * 2)
    with pytest.raises(InputError, match="holds logged"):
        check(tiny_model, suites=[], tables=[{"file": str(path)}])


def test_rows_with_no_ids_are_refused(judged):
    with pytest.raises(InputError, match="line 1: no `input_ids`"):
        judged([{"messages": CHAT}])
