"""Prompts, records and frames of a table: ours in each mode, or the user's."""

import io

import msgspec

from parity.cases import Case, Decode, Encode, Stream, TokenPrompt, case_key
from parity.cases.suites import sample_tables
from parity.cases.suites.suite import Suite, SuiteInputs, by_each_route, unique
from parity.memo import Cached
from parity.models import Profile
from parity.records import Layout, Mode, TableOptions, arrange, build_frames, generation_prompts
from parity.records.frames import NO_LIMIT, DoesNotFitError
from parity.records.generation import HISTORY
from parity.records.layout import Group
from parity.storage import digest

_SAMPLES = {
    "tabular": (sample_tables.customers, TableOptions("tabular")),
    "grouped": (sample_tables.visits, TableOptions("grouped", "customer", order_by="visit")),
    "time-series": (sample_tables.readings, TableOptions("time-series", "sensor", timestamp="time")),
}
# Our own rows must fit, however small the model's context or vocabulary.
_LEAST_SAMPLE_CONTEXT = 2048
_STREAMED_RECORDS = 200
_TABLE_LIBRARIES = ("pandas", "numpy", "pyarrow", "dateutil")
_Arranged = tuple[list[str], list[str], list[int], list[Group]]


def sample_suite(mode: Mode, inputs: SuiteInputs) -> Suite:
    make, options = _SAMPLES[mode]
    if inputs.route != "prefill" or mode == "time-series":
        options = msgspec.structs.replace(options, route=inputs.route)
    text = make(inputs.random(mode), inputs.special_texts())
    layout = _sample_layout(text, options, inputs.cached)
    profile = inputs.profile()
    profile = msgspec.structs.replace(profile, context=max(profile.context, _LEAST_SAMPLE_CONTEXT))
    cases = by_each_route(_cases(layout, profile, inputs))
    return Suite(cases, layout=layout, profile=profile, table_digest=digest(text))


def _sample_layout(text: str, options: TableOptions, cached: Cached) -> Layout:
    """Importing pandas takes a quarter of a repeated check, so what it makes of our table is cached."""
    name = f"the built-in {options.mode} table"

    def arranged() -> _Arranged:
        import pandas as pd

        layout = arrange(pd.read_csv(io.StringIO(text)), options, name)
        return layout.columns, layout.records, layout.rows, layout.groups

    columns, records, rows, groups = cached(("table", text, options), _Arranged, arranged, _TABLE_LIBRARIES)
    return Layout(name, options, columns, records, rows, groups, lambda row: f"{name}, row {row + 1}")


def own_suite(layout: Layout, inputs: SuiteInputs, table_digest: str | None = None) -> Suite:
    profile = inputs.profile()
    origins = {
        case_key(Encode(text)): layout.place(record)
        for record, text in reversed(list(enumerate(layout.records)))
    }
    return Suite(
        _cases(layout, profile, inputs), True, layout, profile, origins=origins, table_digest=table_digest
    )


def _cases(layout: Layout, profile: Profile, inputs: SuiteInputs) -> list[Case]:
    prompt = profile.fill(layout.schema)
    cases: list[Case] = [Encode(prompt), Encode(prompt, True), *map(Encode, layout.records)]
    try:
        frames = build_frames(layout, profile, inputs.encode)
    except DoesNotFitError:
        # The invariants report it. The other rows still deserve their check.
        profile = msgspec.structs.replace(profile, context=NO_LIMIT)
        frames = build_frames(layout, profile, inputs.encode)

    for generation in generation_prompts(layout, profile, frames, layout.options.route, inputs.encode):
        cases += [Encode(generation.text, generation.route == "text"), *map(Encode, generation.segments)]
        cases.append(TokenPrompt(generation.ids))
    start = [*frames.prompt_ids, profile.bos_id]
    for skip in (False, True):
        cases += [Decode(example.input_ids, skip) for example in frames.examples]
        cases += [Decode(ids, skip) for ids in (frames.prompt_ids, *frames.record_ids)]
        for first in range(0, min(len(frames.record_ids), _STREAMED_RECORDS), HISTORY):
            output = [token for ids in frames.record_ids[first : first + HISTORY] for token in ids]
            cases.append(Stream(start, [*output, profile.eos_id], skip))
    return unique(cases)
