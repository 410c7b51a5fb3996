"""Replays a repro file here, as far as this machine has its backends and its model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from parity.backends import FatalCaseError, Loaded, Pool, Side, traits_of
from parity.backends.serve_args import TOKENIZER_MODE, read_serve_flags, replayable_words
from parity.backends.spec import is_built_in, reaches_outside
from parity.cases import Answer, Case
from parity.cases.logged import LoggedOutput, LoggedTurns
from parity.cases.played_turn import PlayedTurn
from parity.cases.trained_row import TrainedRow
from parity.cases.witness import SideResult, Witness
from parity.compare import Mismatch, Pair
from parity.compare.changes.settings import changed_settings, settings_since, then_and_now
from parity.compare.pair import expected_answers
from parity.errors import InputError, ModelUnavailableError, NotRunError
from parity.explain.witness import make_witness, side_result, violation_witness
from parity.logs.evidence import fault_of, log_witness
from parity.logs.judge import LogJudge
from parity.models.locate import HUB_ID
from parity.redaction import private
from parity.rules import RULES, Probe
from parity.run.environment import this_environment
from parity.run.logs import log_facts
from parity.run.repro_file import Repro, ReproSide
from parity.run.session import Session, inspect_model
from parity.run.target import Target
from parity.run.trained import conventions_of
from parity.run.turns import script_of
from parity.severity import Seen
from parity.trained.evidence import trained_witness
from parity.trained.faults import KINDS
from parity.trained.judge import Count, judge_rows
from parity.turns.evidence import turn_witness
from parity.turns.faults import KINDS as TURN_KINDS
from parity.turns.play import Player


@dataclass(frozen=True)
class Choices:
    """What the user names on the command line, in place of what the repro file names."""

    model: str | None = None
    base: str | None = None
    reference: str | None = None
    backend: str | None = None
    trust_remote_code: bool = False
    served_model_name: str | None = None
    generate: bool = False
    tokenizer_mode: str | None = None
    serve_args: str | None = None
    template_kwargs: dict[str, Any] | None = None


@dataclass
class Replay:
    witness: Witness
    differs: bool
    complete: bool
    """Every side that can be asked again was asked, and answered."""
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 1 if self.differs else 0 if self.complete else 3


class _Replayer:
    def __init__(self, repro: Repro, choices: Choices, pool: Pool) -> None:
        self.repro, self.choices, self.pool = repro, choices, pool
        self.notes: list[str] = []

    def load(self, recorded: ReproSide, chosen: str | None, as_served: bool = False) -> Loaded | None:
        name = recorded.backend.name
        if recorded.model is None:
            return None
        if chosen is None and reaches_outside(name):
            flag = "--backend" if recorded is self.repro.sides[-1] else "--reference"
            self.notes.append(
                f"{name} was not asked: a file starts no interpreter and calls no server. Name it with {flag}"
            )
            return None
        flag, given = (
            ("--base", self.choices.base) if recorded.is_baseline else ("--model", self.choices.model)
        )
        model = given or recorded.model
        if given is None and not Path(model).is_dir() and not HUB_ID.fullmatch(model):
            self.notes.append(f"there is no folder {model} here. Name the model with {flag}")
            return None
        if given is None and recorded.is_baseline and recorded.revision:
            model = f"{model.partition('@')[0]}@{recorded.revision}"  # Its branch may have moved.
        serve_args = self._serve_args() if traits_of(chosen or name).takes_serve_args else ""
        if serve_args is None:
            return None
        recorded_mode = self.repro.tokenizer_mode if self.choices.serve_args is None else "auto"
        kwargs = self.choices.template_kwargs
        # A snapshot's answers were rendered without training's arguments.
        recorded_kwargs = self.repro.template_kwargs if self.repro.sides[0].model else {}
        target = Target(
            model=model,
            tokenizer_mode=self.choices.tokenizer_mode or recorded_mode,
            serve_args=serve_args,
            template_kwargs=recorded_kwargs if kwargs is None else kwargs,
            trust_remote_code=self.choices.trust_remote_code,
            served_model_name=self.choices.served_model_name,
            generate=self.choices.generate,
        )
        self._session = session = Session(target, self.pool)
        try:
            is_reference = recorded is self.repro.sides[0] and not as_served
            side = session.load(
                chosen or name, session.saved_copy() if recorded.saved_copy else None, reference=is_reference
            )
        except (NotRunError, ModelUnavailableError) as error:
            self.notes.append(f"{chosen or name} did not run: {error}")
            return None
        except InputError as error:
            # A recorded flag may name a file that this machine lacks.
            has_recorded_flags = serve_args and self.choices.serve_args is None
            if (chosen is not None or is_built_in(name)) and not has_recorded_flags:
                raise
            self.notes.append(f"{name} did not run: {error}")
            return None
        self._note_changes(recorded, side, session.model.digests())
        return side

    def _serve_args(self) -> str | list[str] | None:
        if self.choices.serve_args is not None:
            return self.choices.serve_args
        recorded = self.repro.serve_args.without([TOKENIZER_MODE])
        words = replayable_words(recorded)
        if words is None:
            self.notes.append(
                f"vLLM was not asked: a file runs no code, and one of its flags might "
                f"({' '.join(recorded.significant)}). Give them with --serve-args"
            )
            return None
        self.notes += [
            f"the file of {flag} is not as recorded"
            for flag, digest in read_serve_flags(words).files.items()
            if digest != self.repro.serve_args.files.get(flag)
        ]
        return list(words)

    def _note_changes(self, recorded: ReproSide, side: Loaded, files: dict[str, str]) -> None:
        then, now = (
            {**info.versions, "class": info.tokenizer_class} for info in (recorded.backend, side.info)
        )
        self.notes += [
            f"{side.name}: {name} was {then.get(name)}, and is {now.get(name)}"
            for name in now
            if then.get(name) != now[name]
        ]
        if changed := sorted(
            name
            for name in recorded.files.keys() | files.keys()
            if recorded.files.get(name) != files.get(name)
        ):
            self.notes.append(f"these files are not as recorded: {', '.join(changed)}")

    def note_environment(self) -> None:
        then, now = (
            {"Python": each.python, "the platform": each.platform, **each.packages, **each.switches}
            for each in (self.repro.environment, this_environment())
        )
        self.notes += [
            f"{name} was {then.get(name)}, and is {now[name]}" for name in now if then.get(name) != now[name]
        ]

    def recorded_only(self) -> Replay:
        witness = self.repro.finding.witness
        return Replay(replace(witness, sides=list(map(_marked, witness.sides))), False, False, self.notes)

    def invariant(self, key: str) -> Replay:
        side, rule = (
            self.load(self.repro.sides[0], self.choices.backend or self.choices.reference),
            RULES.get(key.partition(":")[0]),
        )
        if side is None or rule is None or side.facts() is None:
            return self.recorded_only()
        inspected, probe = inspect_model(side), self.repro.finding.witness.case
        assert probe is None or isinstance(probe, Probe)
        try:
            violations = [
                each for each in rule.violations(inspected, probe) if f"{rule.name}:{each.key}" == key
            ]
        except (AttributeError, IndexError):
            raise InputError(
                f"The repro file's input does not suit its invariant, {rule.name}. Run the check again."
            ) from None
        witness = (
            violation_witness(inspected, probe, violations[0]) if violations else make_witness(probe, [])
        )
        refuses = not violations and isinstance(probe, Case) and side.ask(probe).error is not None
        if refuses:
            self.notes.append("this input is now refused, which is no fix")
        return Replay(witness, bool(violations), not refuses, self.notes)

    def trained_row(self, row: TrainedRow, kind: str) -> Replay:
        side = self.load(self.repro.sides[0], self.choices.backend or self.choices.reference)
        if side is None or side.refusal is not None or kind not in KINDS:
            return self.recorded_only()
        if kind in (row.withheld or ()):
            self.notes.append("the row's text is withheld, so this fault can be seen only by recording again")
            return self.recorded_only()
        model = conventions_of(self._session)
        (judgement,) = judge_rows([row], model, side)
        fault, others = judgement.faults.get(kind), list(judgement.faults.values())
        is_unseen = KINDS[kind].needs_text and not (
            judgement.counts[Count.PROMPTS] or kind.startswith("foreign")
        )
        if fault is None and (others or is_unseen):
            summary = KINDS[others[0].kind].summary.format(token=private(others[0].token)) if others else None
            self.notes.append(f"{summary or 'the prompt cannot be compared'} here, which is no fix")
        witness = trained_witness(row, fault, model, side)
        return Replay(witness, fault is not None, not (others or is_unseen), self.notes)

    def played_turn(self, turn: PlayedTurn, kind: str) -> Replay:
        side = self.load(self.repro.sides[0], self.choices.backend or self.choices.reference, as_served=True)
        if side is None or side.refusal is not None or "chat" not in side.operations:
            return self.recorded_only()
        script = script_of(self._session)
        result = Player(script, side).judge(turn)
        fault = next((each for each in result.faults if each.kind == kind), None)
        worse = [
            each
            for each in result.faults
            if TURN_KINDS[each.kind].seen is Seen.LOST_ANSWER and each.by_parser
        ]
        is_refused = result.played is None or result.played.next_prompt.is_refusal
        if fault is None and (worse or is_refused):
            summary = TURN_KINDS[worse[0].kind].summary if worse else "the conversation is refused"
            self.notes.append(f"{summary} here, which is no fix")
        witness = turn_witness(turn, fault, script.inspected.pipeline)
        return Replay(witness, fault is not None, not (worse or is_refused), self.notes)

    def logged(self, sample: LoggedOutput | LoggedTurns) -> Replay:
        side = self.load(self.repro.sides[0], self.choices.backend or self.choices.reference)
        if side is None or side.refusal is not None:
            return self.recorded_only()
        judge = LogJudge(side, log_facts(self._session, "rollouts"))
        return Replay(
            log_witness(sample, judge, side), fault_of(sample, judge, side) is not None, True, self.notes
        )

    def settings(self, then: dict[str, Any]) -> Replay:
        side = self.load(self.repro.sides[0], self.choices.backend or self.choices.reference)
        if side is None or side.facts() is None:
            return self.recorded_only()
        now = settings_since(then, inspect_model(side))
        witness = make_witness(None, [], then_and_now(then, then, now))
        return Replay(witness, bool(changed_settings(then, now)), True, self.notes)

    def comparison(self, case: Case) -> Replay:
        (left, right), shown = self.repro.sides, self.repro.finding.witness.sides
        # Against a baseline one reader is on both sides.
        one_reader = left.is_baseline and self.choices.reference is None
        reference = self.load(left, self.choices.backend if one_reader else self.choices.reference)
        other = self.load(right, self.choices.backend)
        if reference is None and other is None:
            return self.recorded_only()
        expected, actual = (each.as_answer() for each in shown)
        try:
            if reference is not None and other is not None:
                if not Pair(reference, other).can(case) and not (other.refusal or reference.refusal):
                    raise InputError(
                        f"{reference.name} and {other.name} cannot both answer this case. "
                        "Choose other backends."
                    )
                agreed = Mismatch(case, *[other.ask(case)] * 2)
                found = Pair(reference, other).differs(case) or agreed
                expected, actual = found.expected, found.actual
            elif reference is not None:
                expected = expected_answers(reference, [case])[0]
            elif other is not None:
                actual = other.ask(case)
        except FatalCaseError as fatal:
            expected, actual = (fatal.answer, actual) if fatal.side is reference else (expected, fatal.answer)
        sides = [
            _result(*each, reference)
            for each in zip((reference, other), (expected, actual), shown, self.repro.sides, strict=True)
        ]
        complete = (other is not None or right.model is None) and (
            reference is not None or left.model is None
        )
        if expected.is_refusal and actual.is_refusal:
            self.notes.append("both sides now refuse this input, which is no fix")
            complete = False
        were_two = left.backend.name != right.backend.name and not left.is_baseline
        if were_two and reference is not None and other is not None and reference.name == other.name:
            self.notes.append(f"{other.name} was compared with itself. Name another backend")
            complete = False
        return Replay(make_witness(case, sides), not case.agree(expected, actual), complete, self.notes)


def _marked(side: SideResult) -> SideResult:
    return replace(side, name=f"{side.name} (recorded)")


def _result(
    live: Side | None, answer: Answer, recorded: SideResult, side: ReproSide, reference: Side | None
) -> SideResult:
    if live is None:
        return _marked(recorded)
    # A side that was shown under another name than its backend's, such as the baseline, keeps that name.
    name = live.name if recorded.name == side.backend.name else recorded.name
    return side_result(name, answer, live.pipeline() or (reference.pipeline() if reference else None))


def replay(repro: Repro, choices: Choices, pool: Pool) -> Replay:
    replayer, case = _Replayer(repro, choices, pool), repro.finding.witness.case
    replayer.note_environment()
    try:
        if repro.rule is not None and isinstance(case, TrainedRow):
            result = replayer.trained_row(case, repro.rule.partition(":")[2])
        elif repro.rule is not None and isinstance(case, PlayedTurn):
            result = replayer.played_turn(case, repro.rule.partition(":")[2])
        elif repro.rule is not None and isinstance(case, LoggedOutput | LoggedTurns):
            result = replayer.logged(case)
        elif repro.rule is not None:
            result = replayer.invariant(repro.rule)
        elif repro.baseline_settings is not None:
            result = replayer.settings(repro.baseline_settings)
        elif not isinstance(case, Case):
            raise InputError("The repro file holds no input that backends answer. Run the check again.")
        else:
            result = replayer.comparison(case)
    except NotRunError as error:
        replayer.notes.append(f"the replay stopped: {error}")
        result = replayer.recorded_only()
    result.notes = list(dict.fromkeys(result.notes))
    return result
