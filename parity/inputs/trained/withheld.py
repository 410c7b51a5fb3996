"""Takes the user's text out of a row for a snapshot, and judges such a row again for the shipped model."""

from collections.abc import Sequence

from msgspec.structs import replace

from parity.cases.trained_row import WITHHELD, TrainedRow
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import NotCompared, Verdict, Violation
from parity.inputs.trained.causes import KINDS, NOT_COMPARED, OF_RUN, Fault
from parity.inputs.trained.conventions import conventions_of
from parity.inputs.trained.expected import Expected, Outcome
from parity.inputs.trained.loss_mask import doubled_stops, trained_stops, unended
from parity.inputs.trained.unmasked import JUDGED_WHOLE, is_unmasked
from parity.memo import once


@once
def _structural_tokens(inspected: InspectedModel) -> frozenset[int]:
    """Other added tokens may be the user's words, or the codes of a recording."""
    model, facts, profile = conventions_of(inspected), inspected.facts, inspected.use.profile
    templates = "".join(facts.chat_templates.values())
    marks = b"".join(model.chat.between.values()) if model.chat else b""
    written = (
        token.id
        for token in facts.added_tokens
        if token.content in templates or token.content.encode() in marks
    )
    framing = (profile.bos_id, profile.eos_id) if profile else ()
    return model.added & {*written, *framing, *model.stops, model.bos, model.pad}


def without_text(inspected: InspectedModel, row: TrainedRow, verdicts: Sequence[Verdict]) -> TrainedRow:
    """Keeps the template's tokens, the mask, the lengths, and the names of what the comparison found.

    What depends only on how the model is shipped, its context and its stop tokens, is judged again later.
    """
    if row.withheld is not None:
        return row
    model, names = conventions_of(inspected), {reason: name for name, reason in NOT_COMPARED.items()}
    found = [each.key for each in verdicts if isinstance(each, Violation)]
    # No rule agrees with a row that has a fault, which is no refusal.
    reasons = [each.reason for each in verdicts if isinstance(each, NotCompared)]
    found += [names.get(reason, "refused") for reason in reasons if reason in names or not found]
    found += [JUDGED_WHOLE] * is_unmasked(inspected, row)
    may_be_a_chat = (
        model.read_chat(row.ids) if model.chat else model.added.intersection(row.ids[1:-1]) - model.stops
    )
    if not (model.serves_chats or model.is_frame(row) or may_be_a_chat):
        found.append("plain")  # It may yet be shipped with a template, or checked as one that serves chats.
    ends = trained_stops(row, model)
    if "end-is-no-stop" in found and model.chat:
        ends |= model.added.intersection(model.chat.ending)
    shown = _structural_tokens(inspected)
    return replace(
        row,
        ids=[token if token in shown else WITHHELD for token in row.ids],
        labels=None,
        misfits={},
        token_types=None,
        source=None,
        padded_with=row.padded_with if row.padded_with in shown else None,
        withheld=sorted(set(found) - {"too-long", "end-is-no-stop", "none-shipped", *OF_RUN}),
        run_faults={key: sorted(shown.intersection(tokens)) for key, tokens in row.run_faults.items()},
        stops=sorted(ends),
    )


def _token_behind(key: str, document: Expected) -> int | None:
    """A stored fault has only its name. The row still holds BOS and the stop tokens, which it may concern."""
    row, model = document.row, document.model
    if key.startswith("bos-"):
        return model.bos
    stops = model.stops.intersection([*row.ids[1:], row.padded_with])
    return min(stops) if len(stops) == 1 and key.startswith(("eos-", "stop-")) else None


def recorded_outcome(document: Expected) -> Outcome:
    """Gives what was found when the row was recorded, and what the shipped stop tokens add to that."""
    row, model, stored = document.row, document.model, document.row.withheld or []
    faults = [Fault(key, token=_token_behind(key, document)) for key in stored if key in KINDS]
    reason = next((key for key in stored if key in NOT_COMPARED and key != "plain"), None)
    if row.stops is not None:
        lost, values = sorted(set(row.stops) - model.stops), {"stop IDs": sorted(model.stops)}
        return Outcome(faults + [Fault("end-is-no-stop", token=each, values=values) for each in lost], reason)
    # The first release stored only the faults that need the text, and not where packing cut a row.
    if model.first_tokens.isdisjoint(row.ids[:1]) and (
        model.completion_bos or (model.chat and document.has_turns)
    ):
        return Outcome(faults, reason or "piece")
    faults += [Fault("bos-doubled", 0, token=model.bos)] if model.leading_bos(row.ids) > 1 else []
    is_a_truncated_text = document.is_whole_text and document.others_stop and not document.has_turns
    for _, end in row.trained:
        if model.last_token(row.ids[:end]) in model.stops or end - 1 in document.stops:
            continue
        if end in document.stops or not is_a_truncated_text:
            faults.append(unended(document, end))
    return Outcome(
        faults + doubled_stops(document) + ([] if row.trained else [Fault("trains-nothing")]), reason
    )
