"""Finds which of the `reshapings` a server applied to a chat before its template saw it."""

from collections.abc import Callable, Sequence
from itertools import product

from msgspec.structs import replace

from parity.cases import Answer, Case, Chat, case_key
from parity.compare import Mismatch, Pair
from parity.explain.causes import other_servers, reshapings
from parity.explain.causes.reshapings import RESHAPINGS, Reshaping
from parity.explain.causes.templates import explain_printed_objects
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis, fewest


def left_after(comparison: Comparison, pair: Pair, case: Case) -> list[Diagnosis] | None:
    """Returns the reshapings by which two sides still differ, or None if something else does."""
    if not pair.can(case):
        return None
    if (left := pair.differs(case)) is None:
        return [] if pair.agrees_on(case) else None
    return by_request_layer(comparison, pair, left, case) or None


def by_request_layer(comparison: Comparison, pair: Pair, mismatch: Mismatch, case: Case) -> list[Diagnosis]:
    if not isinstance(case, Chat):
        return []
    return (
        _by_reshapings(comparison, pair, mismatch)
        or explain_printed_objects(comparison, mismatch, case)
        or other_servers.explain_last_answer(comparison, pair, mismatch, case)
    )


def _by_reshapings(comparison: Comparison, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    """Returns the fewest reshapings with which the side that stands for training gives the server's IDs."""
    chat, server, served, trainer = mismatch.case, pair.other, mismatch.actual, pair.reference
    if not comparison.other.traits.has_request_layer:
        server, served, trainer = comparison.reference, mismatch.expected, comparison.other
    if not isinstance(chat, Chat) or served.ids is None:
        return []

    def trained(variant: Chat) -> Answer:
        variant = replace(variant, route="default")
        return trainer.ask(variant) if trainer.can(variant) else Answer(error="it was not recorded")

    def printed(variant: Chat) -> list[Diagnosis]:
        return explain_printed_objects(comparison, Mismatch(variant, trained(variant), served), variant)

    def is_served_alike(variant: Chat) -> bool:
        return server.can(variant) and server.ask(variant).ids == served.ids

    known: Sequence[Reshaping] = RESHAPINGS
    if server.traits.program:
        known = (*reshapings.OF_OTHER_SERVERS, *RESHAPINGS, *other_servers.RESHAPINGS)
    for reproduces in (lambda variant: trained(variant).ids == served.ids, printed):
        if chosen := _fewest(chat, known, is_served_alike, reproduces):
            as_json = printed(_reshaped(chat, chosen)) if reproduces is printed else []
            if reshapings.CONTENT_FORMAT in chosen and not _takes_strings(trained, chat):
                chosen[chosen.index(reshapings.CONTENT_FORMAT)] = reshapings.ONLY_PARTS
            return [*(reshaping_diagnosis(each, chat) for each in chosen), *as_json]
    return []


def _takes_strings(render: Callable[[Chat], Answer], chat: Chat) -> bool:
    """Some templates of vision models print content only if it is a list of parts."""
    plain = Chat([{"role": "user", "content": "Ebb"}], date=chat.date, template=chat.template)
    return "Ebb" in (render(plain).text or "")


def _reshaped(chat: Chat, chosen: Sequence[Reshaping]) -> Chat:
    for reshaping in chosen:
        chat = reshaping.apply(chat)
    return chat


def _fewest(
    chat: Chat,
    known: Sequence[Reshaping],
    is_served_alike: Callable[[Chat], bool],
    reproduces: Callable[[Chat], object],
) -> list[Reshaping]:
    known = sorted(known, key=lambda each: each.comes_last)
    choices = dict.fromkeys(each.choice for each in known if each.choice)
    for picked in product(*([each for each in known if each.choice == name] for name in choices)):
        chosen, current = list[Reshaping](), chat
        for reshaping in (each for each in known if each.choice is None or each in picked):
            # A change that the server makes itself cannot change its answer.
            changed = reshaping.apply(current)
            if case_key(changed) != case_key(current) and (reshaping.comes_last or is_served_alike(changed)):
                chosen, current = [*chosen, reshaping], changed
        if chosen and reproduces(current):
            return fewest(chosen, lambda some: reproduces(_reshaped(chat, some)))
    return []


def reshaping_diagnosis(reshaping: Reshaping, chat: Chat, proof: str | None = None) -> Diagnosis:
    # A plain chat is in the API's own form already, so nothing excuses serving it otherwise.
    is_plain = chat.tools is None and all(
        each.keys() == {"role", "content"}
        and each["role"] != "developer"
        and isinstance(each["content"], str)
        for each in chat.messages
    )
    by_design = not is_plain or reshaping is reshapings.ONLY_PARTS
    return reshaping.diagnosis(proof or f"with {reshaping.change}, {{both}} give the same IDs", by_design)
