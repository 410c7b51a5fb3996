"""What a scan reports."""

import json
import re
from pathlib import Path

import msgspec
import pandas as pd
import pytest
from transformers import AutoTokenizer

from parity import records_to_jsonl
from parity.cases import Chat
from parity.counting import Counts
from parity.engine import tally
from parity.errors import InputError
from parity.report.html import render_html
from parity.report.markdown import render_markdown
from parity.report.terminal import render_terminal
from parity.run import DataFile
from tests.findings import errors, faulty, finding_of, only_error
from tests.scan.corpora import DIFFERS, chat, csv, jsonl, visits
from tests.servers import render_server

GROUPED = {"group_by": "customer", "order_by": "visit"}
SERIES = {"group_by": "customer", "timestamp": "visit"}


def cell(report, backend):
    return next(each for each in report.models[0].cells if each.backend == backend)


def places(report, finding):
    return report.models[0].scan.places[finding.id]


@pytest.fixture(scope="module")
def lengths_of(model_folder):
    tokenizer = AutoTokenizer.from_pretrained(model_folder("tinyllama"))

    def lengths(table):
        lines = [line + "\n" for line in records_to_jsonl(table).split("\n")[:-1]]
        return [len(tokenizer.encode(line, add_special_tokens=False)) for line in lines]

    return lengths


def test_a_correct_table_passes_and_its_lengths_are_those_of_transformers(scan, lengths_of):
    report = scan(csv(visits(700)))
    lengths, summary = lengths_of(pd.read_csv("data.csv")), report.models[0].scan
    assert (report.kind, report.verdict, report.findings) == ("scan", "pass", [])
    assert (summary.rows, summary.tokens, summary.longest) == (700, sum(lengths), max(lengths))
    assert cell(report, "rust").cases == 701  # With the prompt.
    assert sum(each.count for each in summary.lengths) == 700
    for each in summary.lengths:
        assert each.count == sum(each.least <= length <= each.most for length in lengths)


@pytest.mark.parametrize("table", [{}, GROUPED, SERIES], ids=["tabular", "grouped", "series"])
def test_planted_rows_are_counted_by_cause_and_named(scan, plug_in, table):
    name = plug_in("loses_q", faulty('ids = ids[:-1] if "Qq" in text else ids'))
    notes = {5: DIFFERS, 399: f"x{DIFFERS} y", 250: "Qq"}
    report = scan(csv(visits(400, notes)), table=table, backends=["rust", name])
    rebuilt, gap = finding_of(report, "class-rebuilds-pipeline"), finding_of(report, "implementation-gap")
    assert len(errors(report)) == 2 and rebuilt.proven and cell(report, "rust").status == "pass"
    assert sorted(places(report, rebuilt)) == ["data.csv, line 401", "data.csv, line 7"]
    assert rebuilt.cases == 3  # The prompt holds <unk> too.
    assert cell(report, name).counts == Counts.of(agreed=397, differed=3)
    assert (gap.cases, gap.witness.text, gap.witness.origin) == (1, "Qq", "data.csv, line 252")


def test_a_finding_replays(scan, command):
    finding = only_error(scan(jsonl(["fine", f"a {DIFFERS} b"]), "texts", backends=["tokenizers"]))
    assert finding.witness.origin == "data.jsonl, line 2"
    assert command("repro", finding.repro).returncode == 1


def test_when_every_row_differs_each_is_counted_and_few_are_kept(scan, plug_in, monkeypatch):
    monkeypatch.setattr(tally, "MOST_KINDS", 10)
    name = plug_in("adds_one", faulty('ids = [*ids, int("0" + "".join(filter(str.isdigit, text))) + 1000]'))
    report = scan(jsonl(f"row {number}" for number in range(900)), "texts", backends=[name])
    rest = finding_of(report, "unknown", "only counted")
    assert (rest.cases, rest.severity, rest.witness.origin) == (890, "error", "data.jsonl, line 11")
    assert sum(each.cases for each in errors(report)) == cell(report, name).differing == 900


def test_rows_that_differ_alike_are_one_kind(scan, monkeypatch):
    monkeypatch.setattr(tally, "MOST_KINDS", 10)
    report = scan(
        jsonl(f"{number} {DIFFERS} {number}" for number in range(900)), "texts", backends=["tokenizers"]
    )
    assert only_error(report).cases == 900
    assert places(report, only_error(report)) == [f"data.jsonl, line {line}" for line in range(1, 6)]


def test_one_more_differing_row_gives_the_finding_another_id(scan):
    found = [
        only_error(scan(jsonl([DIFFERS] * count), "texts", backends=["tokenizers"])).id for count in (2, 3, 2)
    ]
    assert found[0] == found[2] != found[1]


def test_special_text_is_counted_for_each_token(scan):
    report = scan(jsonl(["a < b", "x</s>", "<s>y</s>", "plain", "</s></s>"]), "texts")
    finding = finding_of(report, "special-text-in-content")
    assert (report.verdict, finding.severity, finding.cases) == ("pass", "warning", 3)
    counted = {each.text: (each.rows, each.first) for each in report.models[0].scan.special_texts}
    assert counted == {"</s>": (3, "data.jsonl, line 2"), "<s>": (1, "data.jsonl, line 3")}


def test_bytes_that_the_vocabulary_lacks_are_an_error(scan):
    report = scan(jsonl(["fine", "a\x04b", "fine"]), "texts", model="HuggingFaceTB/SmolLM2-135M")
    assert (only_error(report).cause, only_error(report).witness.origin) == (
        "lossy-bytes",
        "data.jsonl, line 2",
    )


def test_a_record_fits_up_to_the_last_token(scan, lengths_of):
    table = visits(300, {17: "tide " * 90})
    table.loc[200] = table.loc[17]
    file = csv(table)
    summary = scan(file).models[0].scan
    needed = summary.context - summary.room + max(lengths_of(pd.read_csv(file)))
    assert scan(file, context=needed).verdict == "pass"
    report = scan(file, context=needed - 1)
    assert only_error(report).cases == report.models[0].scan.too_long == 2
    assert places(report, only_error(report)) == ["data.csv, line 19", "data.csv, line 202"]
    assert f"takes {summary.longest} tokens" in only_error(report).summary
    bars = re.findall(
        r'<div( class="over")? style="height[^>]*title="[^"]*: (\d+) record', render_html(report)
    )
    assert [sum(int(count) for over, count in bars if bool(over) == wanted) for wanted in (False, True)] == [
        298,
        2,
    ]


@pytest.mark.parametrize("batch_bytes", [512, 4096, 1 << 20])
def test_a_group_is_measured_whole_however_it_is_cut(scan, lengths_of, batch_bytes):
    table = visits(400).assign(customer=["big"] * 150 + ["also big"] * 100 + [f"c{n}" for n in range(150)])
    report = scan(csv(table), table=GROUPED, options={"batch_bytes": batch_bytes})
    lengths, finding, summary = lengths_of(pd.read_csv("data.csv")), only_error(report), report.models[0].scan
    assert (finding.cases, summary.groups, summary.longest) == (2, 152, sum(lengths[:150]))
    assert f"a group takes {sum(lengths[150:250])} tokens" in finding.summary
    assert [place.partition(" (")[2] for place in places(report, finding)] == [
        "group 'also big')",
        "group 'big')",
    ]
    assert sum(each.count for each in summary.lengths) == 152


def test_a_prompt_or_a_text_that_outgrows_the_context_is_an_error(scan):
    assert "the prompt takes" in only_error(scan(csv(visits(5)), context=10)).summary
    finding = only_error(scan(jsonl(["tide", "tide " * 3000]), "texts"))
    assert "the context is 2048" in finding.summary and finding.witness.origin == "data.jsonl, line 2"


def test_generation_prompts_are_held_to_the_rule(scan):
    table = pd.DataFrame({"sensor": list("aabbcc"), "time": [1, 2] * 3, "%": 0.5})
    series = {"group_by": "sensor", "timestamp": "time"}
    merged = only_error(scan(csv(table), model="smollm3", table=series))
    assert (merged.cause, merged.cases) == ("boundary-merge", 3)
    assert scan("data.csv", table=series).verdict == "pass"
    assert (
        "earlier rows inside the prompt"
        in only_error(scan("data.csv", table=series, route="prefill")).summary
    )
    assert "loses the EOS" in only_error(scan("data.csv", route="text")).summary


def test_chats_are_compared_and_judged(scan):
    chats = [chat(f"Is it {hour}?", "Yes.") for hour in range(60)]
    chats[30] = chat("Be brief.", "When?", "At noon.")
    chats[40] = {"messages": [{"role": "assistant", "content": "Out of turn."}]}
    report = scan(jsonl(chats), "chats", model="mistral")
    dropped, refused = only_error(report), finding_of(report, "input-handling", "refuses")
    assert (dropped.cause, dropped.cases, places(report, dropped)) == (
        "template-drops-content",
        1,
        ["data.jsonl, line 31"],
    )
    assert (refused.severity, places(report, refused)) == ("warning", ["data.jsonl, line 41"])
    assert cell(report, "rust").operations == {"chat": 59}
    assert (cell(report, "rust").status, cell(report, "rust").refused) == ("pass", 1)


def test_bad_lines_are_named_and_the_rest_is_checked(scan):
    Path("data.jsonl").write_text('{"text": "a"}\n{"text": \n{"text": "\\ud800"}\n{"text": "b"}\n')
    for _ in ("read", "cached"):
        report = scan("data.jsonl", "texts")
        assert (report.models[0].scan.rows, report.models[0].scan.bad_lines) == (2, 2)
        assert [*finding_of(report, "input-handling").witness.values] == [
            f"data.jsonl, line {n}" for n in (2, 3)
        ]


def test_redaction_leaves_none_of_the_data(scan):
    table = visits(200, {3: f"SECRET {DIFFERS}"}).assign(customer="SECRET")
    report = scan(csv(table), table=GROUPED, backends=["tokenizers"], redact=True)
    assert len(errors(report)) == 2 and not list(Path().glob("repro/*"))
    assert b"SECRET" not in msgspec.json.encode(report)
    assert "data.csv, line 5" in render_terminal(report)


def test_every_view_names_the_places_as_text(scan):
    report = scan(jsonl([DIFFERS, "x", DIFFERS], "<b>.jsonl"), "texts", backends=["tokenizers"])
    assert all("<b>.jsonl, line 3" in view(report) for view in (render_terminal, render_markdown))
    assert "&lt;b&gt;.jsonl, line 3" in render_html(report) and "<b>.jsonl" not in render_html(report)


def test_what_did_not_run_is_incomplete(scan, plug_in):
    missing = plug_in("missing", "import a_library_that_is_not_installed")
    report = scan(csv(visits(50)), backends=[missing, "rust"])
    assert report.verdict == "incomplete" and "not installed" in report.not_run[0].reason
    assert (cell(report, missing).cases, cell(report, "rust").cases) == (0, 51)
    assert scan("data.csv", reference=missing).verdict == "incomplete"
    assert scan(jsonl([chat("Hi")]), "chats", backends=["tokenizers"]).verdict == "incomplete"
    assert scan(csv(visits(0))).verdict == "incomplete"


def test_a_row_that_kills_a_backend_is_named(scan, plug_in):
    name = plug_in("dies", faulty('if "Qq" in text: os._exit(9)'))
    report = scan(jsonl(["tide"] * 2000 + ["Qq"] + ["noon"] * 2000), "texts", backends=[name, "rust"])
    assert (
        "crashes" in only_error(report).summary
        and only_error(report).witness.origin == "data.jsonl, line 2001"
    )
    assert report.not_run[0].backend == name and cell(report, "rust").cases == 4001


def test_a_backend_that_cannot_load_the_model_fails(scan, plug_in):
    name = plug_in("refuses", "class Backend:\n    def __init__(self, model): raise ValueError('no')")
    assert "cannot load" in only_error(scan(csv(visits(5)), backends=[name])).summary


def test_truncation_in_the_file_does_not_reach_the_swapped_core(scan, copy_of):
    folder = copy_of("tinyllama").set(tokenizer_class="PreTrainedTokenizerFast")
    with folder.editing() as document:
        document["truncation"] = {
            "direction": "Right",
            "max_length": 8,
            "strategy": "LongestFirst",
            "stride": 0,
        }
    report = scan(jsonl(["a"] * 20 + ["tide " * 20]), "texts", model=folder, backends=["rust", "tokenizers"])
    assert (only_error(report).cause, only_error(report).backends) == (
        "baked-truncation-padding",
        ["tokenizers"],
    )


@pytest.mark.usefixtures("needs_vllm")
@pytest.mark.long
def test_vllm_and_a_server_with_its_own_date(scan, model_folder, tmp_path):
    chats = [chat(f"Is it {hour}?", "Yes.") for hour in range(30)]
    parts = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    (tmp_path / "server").mkdir()
    with render_server(model_folder("smollm3"), tmp_path / "server") as (url, _):
        report = scan(jsonl([*chats, chat(parts)]), "chats", model="smollm3", backends=["vllm", url])
    finding = finding_of(report, "template-renderer", "parts")
    assert finding.backends == ["vllm", url] and places(report, finding) == ["data.jsonl, line 31"]
    assert (cell(report, "vllm").differing, cell(report, url).differing) == (1, 1)
    assert (
        json.loads(Path(finding.repro).read_text())["finding"]["witness"]["origin"] == "data.jsonl, line 31"
    )


def test_a_fault_that_only_a_batch_shows_is_no_pass(scan, plug_in):
    batched = (
        '    operations = ("encode", "encode:many")\n    def encode_many(self, *_): raise ValueError("odd")\n'
    )
    report = scan(jsonl(["tide"]), "texts", backends=[plug_in("batched", faulty() + batched)])
    assert report.verdict == "incomplete" and "failed on a batch" in report.not_run[0].reason


def test_data_that_the_reference_refuses_whole_is_no_pass(scan, check, copy_of):
    folder, file = copy_of("tinyllama").set_template("{{ raise_exception('no') }}"), jsonl([chat("Hi")])
    for report in (scan(file, "chats", model=folder), check(folder, suites=[], chats=[DataFile(file=file)])):
        assert report.verdict == "incomplete" and "only 0 of the 1 rows" in report.not_run[0].reason


def test_a_tally_holds_any_integer_of_a_chat():
    kept = tally.Tally()
    kept.note("chats", "a", 0, "line 1", tally.Sample(Chat([{"wei": 10**20}])), None)
    assert tally.Tally.from_bytes(kept.to_bytes()) == kept


def test_one_column_is_not_both_group_and_time(scan):
    with pytest.raises(InputError, match="the same column"):
        scan(csv(visits(5)), table={"group_by": "Visit", "timestamp": "visit"})
