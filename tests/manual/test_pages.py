"""The manual's links lead somewhere, its generated parts are current, and what it names exists."""

import re

import pytest

import parity
from docs import generate
from tests.manual.pages import PAGES, ROOT, blocks, broken_links, prose

FLAGS_OF_OTHERS = {
    "--no-jinja",
    "--tokenizer-path",
    "--lora-paths",
    "--is-embedding",
    "--enable-tokenizer-info-endpoint",
    "--middleware",
    "--mm-processor-kwargs",
    "--convert",
    "--max-model-len",
    "--revision",
    "--allow-auto-truncate",
    "--max-total-tokens",
    "--context-length",
    "--enable-lora-embedding-modules",
    "--enable-tower-connector-lora",
    "--tokenizer",
    "--chat-template",
    "--enable-scale-out",
    "--junitxml",
    "--fix",
}


def all_text():
    return "".join(page.read_text() for page in PAGES)


def sources():
    return [path.read_text() for path in (ROOT / "parity").rglob("*.py")]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_and_anchors_resolve(page):
    assert not broken_links(page)


def test_a_broken_link_is_seen(tmp_path):
    (page := tmp_path / "a.md").write_text("# Can I `go`?\n[1](#can-i-go) [2](a.md#tides) [3](b.md)")
    assert broken_links(page) == ["a.md#tides", "b.md"]


def test_the_readme_leads_to_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()]


def test_the_source_names_only_pages_that_exist():
    named = {name for text in sources() for name in re.findall(r"\bdocs/[\w.-]+\.(?:md|json)", text)}
    assert not [name for name in named if not (ROOT / name).exists()]


def test_the_generated_parts_are_current():
    assert not [path.name for path in generate.stale_files()], "Run `make docs`."


def test_a_stale_part_is_seen(tmp_path, monkeypatch):
    for name in ("rules.md", "report.schema.json"):
        (tmp_path / name).write_text("")
    (page := tmp_path / "a.md").write_text(
        "Ours\n<!-- make docs: pytest-options -->\nold\n<!-- end -->\nstays"
    )
    monkeypatch.setattr(generate, "DOCS", tmp_path)
    assert re.fullmatch(r"(?s)Ours\n.*`--parity-strict`.*\nstays", generate.stale_files()[page])


def test_the_flags_and_names_in_the_text_exist():
    generated = "".join(part[0] for part in generate.GENERATED_PART.finditer(all_text()))
    flags = set(re.findall(r"--[a-z][\w-]*", generated)) | FLAGS_OF_OTHERS
    for page in (each for each in PAGES if each.stem not in ("rules", "performance", "benchmarks")):
        code = " ".join(re.findall(r"`([^`]+)`", generate.GENERATED_PART.sub("", prose(page))))
        assert set(re.findall(r"--[a-z][\w-]*", code)) <= flags, page.name
        assert set(re.findall(r"(?<![\w.])parity\.(\w+)", code)) <= {*dir(parity), "backends"}, page.name


def test_the_files_in_the_architecture_exist():
    named = re.findall(r"`([a-z_/]+(?:\.py|/))`", (ROOT / "docs" / "architecture.md").read_text())
    roots = (ROOT, ROOT / "parity", ROOT / "parity" / "backends" / "worker")
    assert not [name for name in named if not any((root / name).exists() for root in roots)]


def test_the_make_targets_exist():
    targets = set(re.findall(r"^([\w.-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert set(re.findall(r"`make ([\w.-]+)", all_text())) <= targets


def test_every_variable_of_ours_is_listed():
    named = {name for text in sources() for name in re.findall(r'"(PARITY_(?!WORKER_)[A-Z_]+)"', text)}
    text = all_text()
    assert not [name for name in named if f"`{name}" not in text]


def test_a_quotation_stands_in_its_file():
    quotations = [block for page in PAGES for block in blocks(page) if block.quoted_from]
    assert quotations
    for block in quotations:
        lines = {line.strip() for line in (ROOT / block.quoted_from).read_text().splitlines()}
        assert {line.strip() for line in block.text.splitlines()[1:]} - {"..."} <= lines
