"""Reasons why a difference between two pipelines cannot change any ID or any decoded byte."""

from typing import Any

from parity.compare.changes import merges
from parity.models.pipeline import FLAGS, Pipeline
from parity.models.spelling import bytes_without_entry

_SPELLING = "it is only written differently, or affects only offsets"
_IDEMPOTENT = ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Fuse")


def _plain_step(stage: str, step: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a component without the keys that have no effect, or None if the whole has none."""
    kind = step["type"]
    if kind == "ByteLevel" and stage != "pre_tokenizer":
        return None if stage == "post_processor" else {"type": kind}
    if kind == "Replace" and step["pattern"].get("String") == step["content"]:
        return None
    if kind == "Prepend" and not step["prepend"]:
        return None
    if kind == "Strip" and not any(map(step.get, ("strip_left", "strip_right", "start", "stop"))):
        return None
    if kind == "TemplateProcessing":
        return _plain_template(step)
    if kind == "Split" and step["behavior"] == "Isolated":
        return step | {"invert": False}
    return {key: value for key, value in step.items() if key != "trim_offsets"}


def _plain_template(step: dict[str, Any]) -> dict[str, Any] | None:
    def plain(piece: dict[str, Any]) -> tuple[Any, int]:
        ((kind, each),) = piece.items()
        what = step["special_tokens"].get(each["id"], {}).get("ids") if kind == "SpecialToken" else each["id"]
        return what, each["type_id"]

    single, pair = list(map(plain, step["single"])), list(map(plain, step["pair"]))
    adds_nothing = (single, pair) == ([("A", 0)], [("A", 0), ("B", 1)])
    return None if adds_nothing else {"type": step["type"], "single": single, "pair": pair}


def _plain_steps(pipeline: Pipeline, stage: str) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    for step in filter(None, (_plain_step(stage, each) for each in pipeline.steps(stage))):
        if not (steps and step == steps[-1] and step["type"] in _IDEMPOTENT):
            steps.append(step)
    # With no decoder at all, pieces are joined by spaces.
    return [{"type": "none"}] if stage == "decoder" and pipeline[stage] is None else steps


def _never_meets_unknown(pipeline: Pipeline) -> bool:
    has_bytes = pipeline.byte_level or pipeline["model_options"].get("byte_fallback")
    return bool(has_bytes) and not bytes_without_entry(pipeline)


def _option(options: dict[str, Any], key: str) -> Any:
    """Null, false, empty and 0 all switch an option off. But 0 is an ID like any other."""
    return options.get(key) if key.endswith("_id") else options.get(key) or None


def _model_options(old: Pipeline, new: Pipeline) -> str | None:
    ours, theirs = old["model_options"], new["model_options"]
    changed = {key for key in ours.keys() | theirs.keys() if _option(ours, key) != _option(theirs, key)}
    if not changed:
        return _SPELLING
    idle = {"unk_token", "fuse_unk", "byte_fallback"} if old.byte_level else {"unk_token", "fuse_unk"}
    if changed <= idle and _never_meets_unknown(old) and _never_meets_unknown(new):
        return f"every byte has a token, so {' and '.join(sorted(changed))} never apply"
    if changed == {"ignore_merges"} and not any(merges.unreachable_entries(old)):
        return "the merges can produce every token, so ignore_merges changes nothing"
    return None


def _can_overlap(one: str, other: str) -> bool:
    meet = any(a.endswith(b[:size]) for a, b in ((one, other), (other, one)) for size in range(1, len(b) + 1))
    return meet or one in other or other in one


def changed_flags(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns each flag that changed, after the added token that it belongs to."""
    shared = sorted(old.keys() & new.keys())
    return [(token, flag) for token in shared for flag in FLAGS if old[token][flag] != new[token][flag]]


def _added_flags(old: Pipeline, new: Pipeline) -> str | None:
    ours, theirs = old["added_flags"], new["added_flags"]
    changed = changed_flags(ours, theirs)
    has_normalizer = _plain_steps(old, "normalizer") or _plain_steps(new, "normalizer")
    if has_normalizer or any(flag != "normalized" for _, flag in changed):
        return None
    # Tokens that are not normalized are matched first, so the flag also matters where two can compete.
    every = (*ours.values(), *theirs.values())
    if any(flags["lstrip"] or flags["rstrip"] or flags["single_word"] for flags in every):
        return None
    if any(_can_overlap(token, other) for token, _ in changed for other in ours if other != token):
        return None
    return "there is no normalizer, so `normalized` changes nothing"


def why_harmless(part: str, old: Pipeline, new: Pipeline) -> str | None:
    if part in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        return _SPELLING if _plain_steps(old, part) == _plain_steps(new, part) else None
    reasons = {"model_options": _model_options, "merges": merges.harmless, "added_flags": _added_flags}
    return reasons[part](old, new) if part in reasons else None
