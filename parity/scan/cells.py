"""A scan as an ordinary run: one suite, a cell for each backend, and a report at the end."""

from functools import partial

from msgspec.structs import replace

from parity.backends import Loaded
from parity.cases import Case, Encode
from parity.cases.suites import Suite
from parity.cases.table_probe import TableProbe
from parity.compare.invariants import tables
from parity.data.discovery import Kind
from parity.errors import NotRunError
from parity.explain import Evidence, breach_evidence
from parity.memo import once
from parity.records import build_frames, generation_prompts
from parity.records.frames import NO_LIMIT
from parity.records.generation import HISTORY
from parity.report import Report
from parity.report.schema import ScanSummary, SpecialText
from parity.run import Runner, Target
from parity.run.audits import ALL_REFUSED, bad_line_evidence
from parity.run.cells import CellKey, Cells
from parity.run.findings import group_evidence
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.scan import evidence, lengths, screens
from parity.scan.scanner import Scan, ScanOptions, run_scan
from parity.scan.tally import MOST_PLACES, OTHER_KINDS, Piles


class ScanCells(Cells):
    scan: Scan

    def __init__(self, session: Session, suite: str, **_: bool) -> None:
        super().__init__(session)
        self._suite_name = suite

    @once
    def plan(self) -> list[CellKey]:
        names = [self.target.reference, *self.target.under_test]
        return [(self._suite_name, name) for name in names]

    def fill(self, suite: str, backend: str, outcome: Outcome) -> None:
        scan, reference = self.scan, self.target.reference
        if scan.first is None:
            raise NotRunError(f"{scan.corpus.name} holds nothing to check")
        if scan.plan is None:
            raise NotRunError(scan.tally.not_run[reference])
        stopped = scan.tally.not_run.get(backend) or scan.tally.not_run.get(reference)
        outcome.operations["chat" if scan.corpus.kind == "chats" else "encode"] += scan.tally.answered.get(
            backend, 0
        )
        if backend == reference:
            self._audit(outcome)
        else:
            self._explain(self.session.load(backend), outcome, stopped is None)
        is_all_refused = 0 < scan.tally.rows <= scan.tally.audit(screens.REFUSED).count
        outcome.not_run = stopped or (ALL_REFUSED if is_all_refused else None)

    def _explain(self, side: Loaded, outcome: Outcome, is_alive: bool) -> None:
        scene, piles = self.scene(side), self.scan.tally.differing.get(side.name, Piles())
        outcome.differing = piles.count
        try:
            outcome.evidence += evidence.difference_evidence(scene, piles)
        except NotRunError:
            outcome.evidence += evidence.undiagnosed_evidence(scene, piles)
            raise
        if side.refusal is not None or (is_alive and self.scan.corpus.kind == "table"):
            self.compare(scene, Suite([] if side.refusal else self._prompts(), True), outcome)

    def _probe(self, records: list[str], opening: str | None) -> TableProbe:
        positions = list(range(len(records)))
        return TableProbe.of(self.scan.corpus.layout(records), self.session.profile(), positions, opening)

    @once
    def _first_group(self) -> TableProbe:
        """Apart from its opening, a generation prompt is put together alike for every group."""
        first = self.scan.first
        assert first is not None
        if not first.openings:
            return self._probe(first.texts[:1], None)
        return self._probe(first.texts[: min(HISTORY, first.groups[0].stop)], first.texts[first.rows])

    def _prompts(self) -> list[Case]:
        probe, encode = self._first_group(), self.session.reference().encode
        layout, profile, route = probe.layout(), replace(probe.profile, context=NO_LIMIT), probe.options.route
        frames = build_frames(layout, profile, encode)
        sent = generation_prompts(layout, profile, frames, route, encode)
        cases = [Encode(frames.prompt_text), *(Encode(each.text, route == "text") for each in sent)]
        return list(dict.fromkeys(cases))

    def _audit(self, outcome: Outcome) -> None:
        scan, subject = self.scan, self.session.subject()
        tally, corpus, found = scan.tally, scan.corpus, outcome.evidence
        found += bad_line_evidence(corpus.name, corpus.contents.bad_lines)
        found += evidence.refusal_evidence(tally)
        if corpus.kind == "table":
            found += evidence.table_length_evidence(subject, tally, self._probe)
            found += evidence.opening_evidence(subject, tally, self._probe) + self._route_evidence()
        else:
            found += evidence.text_length_evidence(tally, corpus.kind.removesuffix("s"), scan.context)
        found += evidence.content_evidence(subject, tally)
        outcome.differing = sum(each.count for each in found if each.severity == "error")

    def _route_evidence(self) -> list[Evidence]:
        probe, first = self._first_group(), self.scan.first
        if probe.options.route == "ids" or first is None:
            return []
        broken = breach_evidence(self.session.subject(), tables.ROUTE, [(probe, first.place(0))], True)
        return evidence.as_errors(broken)

    def summary(self, model_name: str) -> ScanSummary | None:
        scan, tally = self.scan, self.scan.tally
        if scan.plan is None:
            return None
        kind, table = scan.corpus.kind, scan.corpus.options
        groups = group_evidence((key, self.outcome(*key).evidence) for key in self.plan())
        places = {
            group.finding(model_name).id: [place for _, each in group.members for place in each.places]
            for group in groups
        }
        return ScanSummary(
            source=scan.corpus.name,
            data=table.mode if table else "chats" if kind == "chats" else "texts",
            rows=tally.rows,
            groups=tally.groups,
            bad_lines=scan.corpus.contents.bad_lines.count,
            tokens=tally.tokens,
            context=None if scan.context == NO_LIMIT else scan.context,
            room=None if scan.context == NO_LIMIT else scan.plan.room,
            longest=tally.longest,
            too_long=tally.audit(lengths.TOO_LONG).count,
            lengths=lengths.bins(tally, scan.plan.room),
            special_texts=[
                SpecialText(text, pile.count, pile.places[0][1])
                for text, pile in tally.audit(screens.EACH_SPECIAL_TEXT).kinds.items()
            ],
            places={key: list(dict.fromkeys(each))[:MOST_PLACES] for key, each in places.items() if each},
        )

    def notes(self) -> list[str]:
        unjudged = self.scan.tally.audit(screens.CHAT_SHAPES).kinds.get(OTHER_KINDS)
        if unjudged is None:
            return self.scan.corpus.contents.notes
        note = (
            f"{unjudged.count:,} chats of rare shapes, from {unjudged.places[0][1]} on, were compared but "
            "not checked for dropped content. `parity check --chats` checks each chat."
        )
        return [*self.scan.corpus.contents.notes, note]


def scan_report(runner: Runner, target: Target, kind: Kind | None, options: ScanOptions) -> Report:
    """`target` names one set of files. With no `kind`, their first records tell it."""
    ((suite, (_, data)),) = target.own_suites.items()
    # A session would read its own data whole.
    bare = replace(target, tables=[], texts=[], chats=[])
    reporter = runner.add(bare, partial(ScanCells, suite=f"scan:{suite.partition(':')[2]}"))
    cells = reporter.cells
    assert isinstance(cells, ScanCells)
    cells.scan = run_scan(cells.session, kind, data, options, reporter.redact)
    options.progress("explaining", 1)
    report = runner.report()
    (model,) = report.models
    model = replace(model, scan=cells.summary(reporter.name), notes=model.notes + cells.notes())
    if cells.scan.plan is not None and cells.scan.corpus.kind == "table":
        model = replace(model, profile=cells.session.profile().name)
    return replace(report, models=[model])
