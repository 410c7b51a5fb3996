"""Every view of a report shows the finding, and keeps users' text as text."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import jsonschema
import msgspec
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from parity.cases import Encode
from parity.counting import Counts
from parity.report import github, in_toto, read_report
from parity.report.files import json_schema
from parity.report.html import render_html
from parity.report.markdown import render_markdown
from parity.report.schema import Cell
from parity.report.terminal import render_terminal

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests" / "formats" / "report-1.json"
HOSTILE = (
    "\n::error::x\r\x1b[2J##[group] <script>document.title='run'</script><img "
    "src=x> ``` | [a](b) @team [/INST] \u202e"
)


@pytest.fixture
def report():
    return read_report(SAMPLE)


@pytest.fixture
def hostile(report):
    finding, model = report.findings[0], report.models[0]
    sides = [replace(side, name=HOSTILE, pieces=[HOSTILE] * len(side.ids)) for side in finding.witness.sides]
    example = replace(
        finding.witness, case=Encode(HOSTILE), sides=sides, origin=HOSTILE, values={HOSTILE: HOSTILE}
    )
    finding = replace(
        finding,
        witness=example,
        backends=[HOSTILE],
        **dict.fromkeys(("model", "summary", "fix", "repro", "cause"), HOSTILE),
    )
    cells = [replace(cell, suite=HOSTILE, backend=HOSTILE) for cell in model.cells]
    return replace(
        report, models=[replace(model, name=HOSTILE, cells=cells, notes=[HOSTILE])], findings=[finding]
    )


def test_rows_that_differ_only_on_a_backend_are_not_just_called_agreed(report):
    model = report.models[0]
    cells = [
        Cell("chats:own", model.reference, "pass", counts=Counts.of(3), data="chats"),
        Cell("chats:own", "sglang", "fail", counts=Counts.of(2, 1), data="chats"),
    ]
    shown = render_terminal(replace(report, models=[replace(model, cells=cells)]))
    assert "3 agreed, 0 differed; on sglang, 1 differed" in shown


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.classes, self.attributes = set(), [], set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.attributes |= dict(attributes).keys()
        self.classes.append(dict(attributes).get("class"))


def test_the_terminal(report, hostile):
    assert "0 <unk>   29892 ," in render_terminal(report)
    text = render_terminal(hostile, verbose=True)
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())
    assert not any(each in text for each in ("\x1b", "\r", "##[", "\u202e")) and "[/INST] \\u202e" in text


@pytest.mark.slow
def test_markdown(report, hostile):
    assert "class-rebuilds-pipeline" in render_markdown(report)
    rendered = Tags(MarkdownIt("commonmark").enable("table").render(render_markdown(hostile)))
    assert "table" in rendered.names and not rendered.names & {"script", "img", "a"}
    assert len(render_markdown(replace(report, findings=report.findings * 2000)).encode()) < 1 << 20


def test_one_annotation_for_each_cause(report, hostile):
    twice = replace(report, findings=report.findings * 2)
    assert len(github.annotations(twice)) == len({each.cause for each in report.findings if each.blocks})
    (line,) = github.annotations(hostile)
    assert line.startswith("::error title=") and "\n" not in line and "\r" not in line


def test_in_toto(report):
    statement = in_toto.statement(report, "r.json", "0" * 64)
    assert {each["name"]: each["digest"]["sha256"] for each in statement["subject"]} == report.models[0].files
    assert statement["predicate"]["result"] == "FAILED" and statement["predicate"]["failedTests"]
    for verdict, result in (("incomplete", "FAILED"), ("pass", "WARNED")):
        assert (
            in_toto.statement(replace(report, verdict=verdict), "r.json", "")["predicate"]["result"] == result
        )


def in_chromium(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("Chromium is not installed")
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--window-size=1280,720",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0 or "TESTS_RUN_IN_CI" in os.environ)
    return subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        check=True,
    ).stdout


@pytest.mark.slow
def test_the_page_in_a_browser(report, hostile, tmp_path):
    page = in_chromium(render_html(report), tmp_path)
    assert '<span id="verdict" class="fail">' in page and "1919" in page
    assert (
        Tags(page).classes.count("finding") == len(report.findings) and "pair differs" in Tags(page).classes
    )

    page = in_chromium(render_html(hostile), tmp_path)
    assert "<title>Tokenizer parity: fail</title>" in page
    assert not Tags(page).names & {"script", "img", "link"} and not Tags(page).attributes & {"src", "href"}


def test_the_published_schema_is_current_and_can_fail(check, model_folder):
    published = json.loads((ROOT / "docs" / "report.schema.json").read_text())
    assert published == json_schema(), "write it again with `make docs`"
    fresh = json.loads(msgspec.json.encode(check(model_folder("smollm2"), suites=["tabular", "invariants"])))
    for document in (fresh, json.loads(SAMPLE.read_text())):
        jsonschema.validate(document, published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(fresh | {"verdict": "fine"}, published)
