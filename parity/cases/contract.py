"""What a model's training always had, sometimes had and never had. It holds none of the user's text.

Snapshots store it, so the names of its traits and the spelling of their values never change.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

TEMPLATE, TOOLS, CALLS = "template", "tools", "calls"
"""These traits have the one value `YES`: a document uses the chat template, offers tools, calls one."""
BOS, STOP = "bos", "stop"
"""The number of BOS tokens that open a document, and the ID of each token that ends a trained answer."""
SYSTEM = "system"
"""The digest of a chat's system prompt."""
SYSTEM_SPACE = "system_space"
"""The white space before and after a system prompt, which that digest leaves out, with `|` between."""
INLINE_SYSTEM = "inline_system"
"""The digest of a paragraph that may be a system prompt, as the template writes one into that question.

Only an `UNSOURCED` chat shows it.
"""
LATER_SYSTEM = "later_system"
"""It has the one value `YES`: a chat has a system message after its first message."""
TWO_ANSWERS = "two_answers"
"""It has the one value `YES`: an assistant's message directly follows another."""
UNSOURCED = "unsourced"
"""It has the one value `YES`: a chat was read back from its IDs, so a trainer may have written a part."""
TOOL_KEYS = "tool_keys"
"""Each key in a chat's tool definitions, such as `function.strict`. Only chats with tools show it."""
OFFERED = "offered"
"""The digest of each tool's definition. Only chats with tools show it."""
ORDERED_TOOLS = "ordered_tools"
"""It has the one value `YES`: a chat's tools have their keys in the API's order. Only tools show it."""
DEVELOPER = "developer"
"""It has the one value `YES`: a chat has a `developer` message."""
ROLES = "roles"
"""Each name that a chat gives the system, the user or the assistant, such as `human` or `User`."""
REASONING = "reasoning"
"""Where an answer holds its reasoning: the name of the message's key, which may be `content`."""
PARTLY_REASONED = "partly_reasoned"
"""It has the one value `YES`: of the answers to a chat's last question, only some hold `<think>` tags."""
ARGUMENT = "argument:"
"""With a name after it, the trait of one template argument. Its value is JSON, or else a digest."""
THINKING = "enable_thinking"
SWITCHED_SYSTEM, SWITCHED_THINKING = "switched:system", "switched:thinking"
"""`SYSTEM` and that argument, where `/no_think` or `/think` in a system prompt counts as the argument."""
EMPTY_THINKING = "empty_thinking"
"""It has the one value `YES`: the last answer of an `UNSOURCED` chat opens with an empty think block.

A sample that does not open so shows it too, since no template wrote that answer.
"""
ASKED_NOT_TO_THINK = "asked_not_to_think"
"""It has the one value `YES`: an `UNSOURCED` question ends in what the template adds with thinking off.

GLM's adds `/nothink`, which a user may have typed just as well.
"""
YES, DIGEST = "yes", "sha256:"
MOST_VALUES, _LONGEST_ID = 64, 10
UNKNOWN = "~"
"""Stands for a value that is not known, as those beyond that limit are. It sorts after any that is kept."""

HowOften = Literal["always", "sometimes", "never", "unknown"]


class Contract(msgspec.Struct, frozen=True, omit_defaults=True):
    """Contracts add up, in any order, to one of bounded size."""

    shown: dict[str, int] = {}
    """For each trait, the number of documents that show whether they have it. `ARGUMENT` stands for all."""
    values: dict[str, dict[str, int]] = {}
    """For each trait, the number of documents with each of its values."""
    longest: int = 0
    """The number of tokens in the longest document."""

    @staticmethod
    def of(traits: Mapping[str, Iterable[str]], tokens: int = 0) -> "Contract":
        """Returns the contract of one document. It lacks a trait that is given with no value."""
        values = {trait: dict.fromkeys(sorted(each), 1) for trait, each in traits.items()}
        return Contract(
            dict.fromkeys(map(_counted_as, traits), 1),
            {trait: _bounded(each) for trait, each in values.items() if each},
            tokens,
        )

    @staticmethod
    def joined(contracts: Iterable["Contract"]) -> "Contract":
        shown, values, longest = Counter[str](), dict[str, Counter[str]](), 0
        for each in contracts:
            shown.update(each.shown)
            longest = max(longest, each.longest)
            for trait, counts in each.values.items():
                values.setdefault(trait, Counter()).update(counts)
        return Contract(dict(shown), {trait: _bounded(each) for trait, each in values.items()}, longest)

    def __add__(self, other: "Contract") -> "Contract":
        return Contract.joined([self, other])

    def as_switched(self) -> "Contract":
        """Returns the contract in which both ways to switch thinking on or off are one."""
        if self.shown.get(SWITCHED_THINKING) != self.shown.get(ARGUMENT):
            return self
        names = {SYSTEM: SWITCHED_SYSTEM, ARGUMENT + THINKING: SWITCHED_THINKING}
        values = self.values | {trait: self.values.get(switched, {}) for trait, switched in names.items()}
        return Contract(self.shown, {trait: each for trait, each in values.items() if each}, self.longest)

    def values_of(self, trait: str) -> list[str]:
        return [value for value in self.values.get(trait, ()) if value != UNKNOWN]

    def had(self, trait: str, value: str | None = None) -> HowOften:
        """Tells how often training had this value of a trait or, with None, any value of it."""
        shown, counts = self.shown.get(_counted_as(trait), 0), self.values.get(trait, {})
        count = sum(counts.values()) if value is None else counts.get(value, 0)
        if not shown or (not count and UNKNOWN in counts):
            return "unknown"
        # A document may have several values of these.
        if value is None and trait in (STOP, TOOL_KEYS, OFFERED, REASONING):
            count = max(counts.values(), default=0)
        return "always" if count >= shown else "sometimes" if count else "never"

    def constant(self, trait: str) -> str | None:
        """Returns the value that every document had, if there is one."""
        return next((value for value in self.values_of(trait) if self.had(trait, value) == "always"), None)

    @property
    def stop_ids(self) -> set[int]:
        return {int(each) for each in self.values_of(STOP) if each.isdecimal() and len(each) < _LONGEST_ID}

    @property
    def argument_names(self) -> list[str]:
        return sorted(trait.removeprefix(ARGUMENT) for trait in self.values if trait.startswith(ARGUMENT))

    @property
    def arguments(self) -> dict[str, Any]:
        """The template arguments that every chat had, but for those of which only a digest is known."""
        found = {}
        for name in self.argument_names:
            with suppress(ValueError, RecursionError):
                found[name] = json.loads(self.constant(ARGUMENT + name) or "")
        return found


def _counted_as(trait: str) -> str:
    return ARGUMENT if trait.startswith(ARGUMENT) else trait


def _bounded(counts: Mapping[str, int]) -> dict[str, int]:
    """Keeps the values that sort first, which are the same however the documents were grouped."""
    names = sorted(counts.keys() - {UNKNOWN})
    others = sum(counts.get(name, 0) for name in (*names[MOST_VALUES:], UNKNOWN))
    return {name: counts[name] for name in names[:MOST_VALUES]} | ({UNKNOWN: others} if others else {})
