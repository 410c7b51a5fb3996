"""Lists what changed between two tokenizers, as a person would say it. Each part's change has a digest."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from parity.compare.changes.harmless import changed_flags
from parity.compare.changes.merges import changed_merges
from parity.compare.changes.settings import changed_settings
from parity.models import Model
from parity.models.pipeline import FLAGS, PARTS, TABLES, Pipeline, steps_of
from parity.storage import digest
from parity.text import plural

TEMPLATES = "chat_templates"
"""The name of the part that holds every chat template."""
SETTING = "setting:"
_ONLY_DIGEST = "it changed, and the snapshot holds only its digest"
_OUTSIDE = re.compile(r", outside the embedding of ([\d,]+) rows?$")


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    part: str
    """A part of tokenizer.json, `chat_templates`, or a setting's name after `setting:`."""
    digest: str
    """It follows this part's two states, and nothing else."""
    lines: list[str]
    """One line for each token, merge or value. For templates, a unified diff."""
    before: str | None = None
    """For templates, this and `after` are one chat as each renders it."""
    after: str | None = None


@dataclass(frozen=True)
class Reading:
    """One reader's pipeline. A snapshot has the digest of every part, and only the small parts themselves."""

    digests: Mapping[str, str] = field(default_factory=dict)
    parts: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(pipeline: Pipeline | None) -> "Reading":
        return Reading(pipeline.digests, pipeline.parts) if pipeline else Reading()


@dataclass(frozen=True)
class TokenizerState:
    built: Reading
    written: Reading
    templates: Mapping[str, str] | None
    """It is None where a snapshot holds only their digest."""
    templates_digest: str
    settings: dict[str, Any]
    model: Model | None = None

    @property
    def vocab_size(self) -> int | None:
        size = self.model.configured.config_value("vocab_size") if self.model else None
        return size if type(size) is int else None


def list_changes(old: TokenizerState, new: TokenizerState) -> list[Change]:
    changes = [_of_part(part, old, new) for part in PARTS]
    if old.templates_digest != new.templates_digest:
        diff = [_ONLY_DIGEST] if old.templates is None else _template_diff(old.templates, new.templates or {})
        changes.append(Change(TEMPLATES, digest([old.templates_digest, new.templates_digest]), list(diff)))
    for name in changed_settings(old.settings, new.settings):
        values = old.settings[name], new.settings.get(name)
        line = "was {}, and is {}".format(*map(_json, values))
        changes.append(Change(SETTING + name, digest(values), [line]))
    return list(filter(None, changes))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _of_part(part: str, old: TokenizerState, new: TokenizerState) -> Change | None:
    found, seen, last_states, rows = {}, None, None, new.vocab_size
    for reader, was, now in (("as built", old.built, new.built), ("as written", old.written, new.written)):
        if was.digests and now.digests:
            # A table takes long to compare, and is nearly always the same for both readers.
            states = was.digests.get(part), now.digests.get(part), part in was.parts
            seen = seen if part in TABLES and states == last_states else _as_read(part, was, now, rows)
            last_states = states
            if seen:
                found[reader] = seen
    if not found:
        return None
    lines, *others = (each for each, _ in found.values())
    if others != [lines]:  # Unless both readers see the same, each line names its reader.
        lines = [f"{reader}: {line}" for reader, (each, _) in found.items() for line in each]
    return Change(part, digest({reader: state for reader, (_, state) in found.items()}), lines)


def _as_read(part: str, was: Reading, now: Reading, rows: int | None) -> tuple[list[str], object] | None:
    """Returns the lines for one reader, and what the change's digest follows."""
    digests = was.digests.get(part), now.digests.get(part)
    if digests[0] == digests[1]:
        return None
    if part not in was.parts:
        if part == "added_tokens":
            return [_ONLY_DIGEST], [digests, was.digests.get("added_flags"), now.digests.get("added_flags")]
        # The digest of the flags also changes when a token comes or goes, which is that change's to show.
        if part == "added_flags" and was.digests.get("added_tokens") != now.digests.get("added_tokens"):
            return None
        return [_ONLY_DIGEST], digests
    if part in ("added_tokens", "added_flags"):
        lines = list(_added_tokens(was, now, rows) if part == "added_tokens" else _flags(was, now))
        # The digest follows these lines, so their words must stay. The rows are the config's.
        shown = [_OUTSIDE.sub(r" beyond vocab_size \1", each) for each in lines]
        return (shown, lines) if lines else None
    old, new = was.parts[part], now.parts[part]
    if part == "vocabulary":
        are_tables = isinstance(old, dict) and isinstance(new, dict)
        return list(_entries(old, new)) if are_tables else ["its entries changed"], digests
    if part == "merges":
        return list(_merges(old, new)), digests
    if part == "model_options":
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        return [f"{key} was {_json(old.get(key))}, and is {_json(new.get(key))}" for key in keys], digests
    then, today = steps_of(part, old), steps_of(part, new)
    return [f"was {_steps(then, today)}", f"is {_steps(today, then)}"], digests


def _steps(steps: list[dict[str, Any]], others: list[dict[str, Any]]) -> str:
    """Names each step of a stage, with those of its options that the other stage does not share."""
    said = []
    for step in steps:
        kind = step.get("type", "on")
        alike = step if step in others else next((each for each in others if each.get("type") == kind), {})
        own = {
            key: value for key, value in step.items() if key != "type" and (key, value) not in alike.items()
        }
        if kind == "TemplateProcessing" and (forms := [key for key in ("single", "pair") if key in own]):
            own = {forms[0]: " ".join(map(_piece, own[forms[0]]))}
        options = ", ".join(f"{key}={_json(value)}" for key, value in own.items())
        said.append(f"{kind}({options})" if options else kind)
    return " + ".join(said) or "none"


def _piece(piece: dict[str, Any]) -> str:
    """Spells a piece of a post-processor's template as `tokenizers` does, with `$A` for the text."""
    ((kind, held),) = piece.items()
    return f"{'$' * (kind == 'Sequence')}{held['id']}{f':{each}' if (each := held['type_id']) else ''}"


def _entries(old: Mapping[str, int], new: Mapping[str, int], about: Mapping[str, str] = {}) -> Iterator[str]:
    changed = [token for token in {**old, **new} if old.get(token) != new.get(token)]
    for token in sorted(changed, key=lambda each: (new.get(each, old.get(each)), each)):
        if token not in new:
            yield f"removed {_json(token)}, which was {old[token]}"
        elif token in old:
            yield f"moved {_json(token)} from {old[token]} to {new[token]}"
        else:
            yield f"added {_json(token)} as {new[token]}{about.get(token, '')}"


def _added_tokens(was: Reading, now: Reading, rows: int | None) -> Iterator[str]:
    about = {}
    for token, token_id in now.parts["added_tokens"].items():
        flags = [flag for flag in FLAGS if now.parts["added_flags"][token][flag]]
        about[token] = f" ({', '.join(flags)})" if flags else ""
        if rows is not None and token_id >= rows:
            about[token] += f", outside the embedding of {plural(rows, 'row')}"
    return _entries(was.parts["added_tokens"], now.parts["added_tokens"], about)


def _flags(was: Reading, now: Reading) -> Iterator[str]:
    old, new = was.parts["added_flags"], now.parts["added_flags"]
    for token, flag in changed_flags(old, new):
        yield f"{_json(token)}: {flag} was {_json(old[token][flag])}, and is {_json(new[token][flag])}"


def _merges(old: list[tuple[str, str]], new: list[tuple[str, str]]) -> Iterator[str]:
    for pair, was, now in changed_merges(old, new):
        if now is None:
            yield f"removed {_json(pair)}, at rank {was}"
        elif was is None:
            yield f"added {_json(pair)}, at rank {now}"
        else:
            yield f"moved {_json(pair)} from rank {was} to {now}"
    twice = [len(each) - len(set(each)) for each in (old, new)]
    if twice[0] != twice[1]:
        yield "{} merges stood twice, and {} do now".format(*twice)


def _template_diff(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        label = "" if name == "default" else f" ({name})"
        was, now = (each[name].split("\n") if name in each else [] for each in (old, new))
        yield from difflib.unified_diff(was, now, f"baseline{label}", f"now{label}", n=1, lineterm="")
