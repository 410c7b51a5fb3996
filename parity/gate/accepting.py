"""Writes waivers into a policy file, and keeps its comments and its layout."""

import codecs
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array

from parity.errors import InputError
from parity.gate.policy import PROJECT_FILE, policy_file
from parity.names import did_you_mean
from parity.report import Report
from parity.report.finding import Finding, Waiver
from parity.storage import draft_of, read_bytes, read_text

_FINGERPRINTS_IN_A_LINE = 5


def findings_to_accept(report: Report, ids: Sequence[str]) -> list[Finding]:
    """With no ID, these are all that keep the report from passing."""
    known = {each: finding for finding in report.findings for each in finding.ids}
    for missing in (each for each in ids if each not in known):
        raise InputError(
            f"The report has no finding {missing!r}.{did_you_mean(missing, known)} Copy its `id`."
        )
    chosen = [known[each] for each in ids] or [
        each for each in report.findings if each.blocks or each.is_open
    ]
    return list({each.id: each for each in chosen}.values())


def file_for_waivers(start: Path) -> Path:
    """Returns the project's policy, or else its nearest pyproject.toml, or else a new one here."""
    nearest = (folder / PROJECT_FILE for folder in (start, *start.parents))
    return policy_file(start) or next(filter(Path.is_file, nearest), start / PROJECT_FILE)


def waiver_of(finding: Finding, reason: str, expires: date | None) -> Waiver:
    return Waiver(finding.id, reason, expires, name=finding.name or None, covers=tuple(finding.fingerprints))


def add_waivers(path: Path, waivers: Sequence[tuple[Waiver, str]]) -> None:
    """Each waiver comes with one line, which becomes its comment. An older one of the same ID makes way."""
    with _listed_in(path) as listed:
        ids = {waiver.finding for waiver, _ in waivers}
        for at in reversed([at for at, each in enumerate(listed) if each.get("finding") in ids]):
            del listed[at]
        for waiver, line in waivers:
            if isinstance(listed, Array):
                (entry := tomlkit.inline_table()).update(_keys(waiver))
                listed.add_line(entry, comment=line)
            else:
                (table := tomlkit.table()).add(tomlkit.comment(line)).update(_keys(waiver))
                listed.append(table)
        if isinstance(listed, Array):
            listed.add_line(indent="")


def rewrite_waivers(path: Path, by_old_id: Mapping[str, Waiver]) -> None:
    """Points waivers at other findings. Each keeps its place, its comments, its reason and its expiry."""
    with _listed_in(path) as listed:
        for entry in listed:
            if waiver := by_old_id.get(entry["finding"]):
                keys = _keys(waiver)
                entry.update({key: keys[key] for key in ("finding", "name", "covers") if key in keys})


def _keys(waiver: Waiver) -> dict[str, Any]:
    covers, per_line = tomlkit.array(), _FINGERPRINTS_IN_A_LINE
    if len(waiver.covers) <= per_line:
        covers.extend(waiver.covers)
    else:
        for start in range(0, len(waiver.covers), per_line):
            covers.add_line(*waiver.covers[start : start + per_line])
        covers.add_line(indent="")
    keys = {"finding": waiver.finding, "name": waiver.name, "reason": waiver.reason}
    return {
        key: value for key, value in (keys | {"expires": waiver.expires, "covers": covers}).items() if value
    }


@contextmanager
def _listed_in(path: Path) -> Iterator[Any]:
    """Yields the file's list of waivers, and then saves the file."""
    old = read_text(path) if path.exists() else ""
    try:
        document = tomlkit.parse(old.replace("\r\n", "\n"))
        policy = document
        if path.name == PROJECT_FILE:
            policy = document.setdefault("tool", tomlkit.table(True)).setdefault("parity", tomlkit.table())
        yield policy.setdefault("waivers", tomlkit.aot())
        text = tomlkit.dumps(document)
    except (TOMLKitError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} cannot take a waiver ({error}). Make `waivers` a list of tables there."
        ) from None
    mark = codecs.BOM_UTF8 if old and read_bytes(path).startswith(codecs.BOM_UTF8) else b""
    with draft_of(path.resolve()) as draft:
        draft.write_bytes(mark + (text.replace("\n", "\r\n") if "\r\n" in old else text).encode())
        if old:
            shutil.copymode(path, draft)
