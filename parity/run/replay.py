"""Replays a repro file here, as far as this machine has its backends and its model."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from parity.backends import FatalCaseError, Loaded, Pool, Side, traits_of
from parity.backends.serve_args import TOKENIZER_MODE, read_serve_flags, replayable_words
from parity.backends.sglang_args import can_be_replayed
from parity.backends.spec import is_built_in, reaches_outside
from parity.cases import Answer, Case, Count
from parity.cases.example import Example, SideResult
from parity.cases.logged import LoggedOutput, LoggedPrompt, LoggedTurns
from parity.cases.simulated_turn import SimulatedTurn
from parity.cases.trained_row import TrainedRow
from parity.compare import Mismatch, Pair
from parity.compare.changes.settings import changed_settings, settings_since, then_and_now
from parity.compare.inspected import inspect_model
from parity.compare.pair import expected_answers
from parity.compare.verdicts import NotCompared, Violation
from parity.engine.judging import is_error
from parity.errors import InputError, ModelUnavailableError, NotRunError
from parity.explain.example import make_example, side_result, violation_example
from parity.models.locate import HUB_ID
from parity.report import Environment
from parity.rules import RULES
from parity.run.environment import this_environment
from parity.run.model_files import changed_files
from parity.run.repro_file import Repro, ReproSide
from parity.run.session import Session
from parity.run.target import Target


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
    sglang_args: str | None = None


@dataclass
class Replay:
    witness: Example
    differs: bool
    complete: bool
    """Every side that can be asked again was asked, and answered."""
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return 1 if self.differs else 0 if self.complete else 3


class _Replayer:
    def __init__(self, repro: Repro, choices: Choices, pool: Pool) -> None:
        self.repro, self.choices, self.pool = repro, choices, pool
        self.notes = _changes(_machine(repro.environment), _machine(this_environment()))

    def load(self, recorded: ReproSide, chosen: str | None, as_served: bool = False) -> Loaded | None:
        name = recorded.backend.name
        if recorded.model is None:
            return None
        if chosen is None and reaches_outside(name):
            flag = "--backend" if recorded is self.repro.sides[-1] else "--reference"
            self.notes.append(
                f"{name} was not run, since a repro file alone may not install packages, start an "
                f"interpreter or call a server. Name it with {flag}"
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
        sglang_args = recorded.backend.flags if self.choices.sglang_args is None else self.choices.sglang_args
        if self.choices.sglang_args is None and not can_be_replayed(sglang_args):
            self.notes.append(
                f"{name} was not run, since its recorded flags might run code. Give them with --sglang-args"
            )
            return None
        recorded_mode = self.repro.tokenizer_mode if self.choices.serve_args is None else "auto"
        kwargs = self.choices.template_kwargs
        # A snapshot's answers were rendered without training's arguments.
        recorded_kwargs = self.repro.template_kwargs if self.repro.sides[0].model else {}
        target = Target(
            model=model,
            backends=[],
            tokenizer_mode=self.choices.tokenizer_mode or recorded_mode,
            serve_args=serve_args,
            sglang_args=sglang_args,
            served_as=self.repro.served_as,
            template_kwargs=recorded_kwargs if kwargs is None else kwargs,
            trust_remote_code=self.choices.trust_remote_code,
            served_model_name=self.choices.served_model_name,
            generate=self.choices.generate,
        )
        self._session = session = Session(target, self.pool)
        try:
            is_reference = recorded is self.repro.sides[0] and not as_served
            copy = session.sides.saved_copy() if recorded.saved_copy else None
            side = session.sides.load(chosen or name, copy, reference=is_reference)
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
        self._note_changes(recorded, side, session.files.model.digests())
        return side

    def _serve_args(self) -> str | list[str] | None:
        if self.choices.serve_args is not None:
            return self.choices.serve_args
        recorded = self.repro.serve_args.without([TOKENIZER_MODE])
        words = replayable_words(recorded)
        if words is None:
            self.notes.append(
                "vLLM was not run, since one of its recorded flags might run code "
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
        self.notes += [f"{side.name}: {each}" for each in _changes(then, now)]
        if changed := changed_files(recorded.files, files):
            self.notes.append(f"these files are not as recorded: {', '.join(changed)}")

    def recorded_only(self) -> Replay:
        example = self.repro.finding.witness
        return Replay(replace(example, sides=list(map(_marked, example.sides))), False, False, self.notes)

    def violation(self, key: str) -> Replay:
        """Judges the input again. If the file names no rule of today's, all that take it do."""
        case, chosen = self.repro.finding.witness.case, self.choices.backend or self.choices.reference
        side = self.load(self.repro.sides[0], chosen, as_served=isinstance(case, SimulatedTurn))
        named = RULES.get(key.partition(":")[0])
        takers = [rule for rule in RULES.values() if isinstance(case, rule.takes)]
        if side is None or side.refusal is not None or not (named or takers):
            return self.recorded_only()
        holds_ids = isinstance(case, TrainedRow | LoggedPrompt | LoggedOutput | LoggedTurns)
        sides = self._session.sides
        inspected = sides.inspected_for("trained") if holds_ids else sides.inspected()
        if isinstance(case, SimulatedTurn):
            inspected = dataclasses.replace(inspected, side=side)
        elif side.facts() is not None:
            inspected = dataclasses.replace(inspect_model(side), use=inspected.use)
        else:
            return self.recorded_only()
        if training := self.repro.training:
            inspected = dataclasses.replace(inspected, use=replace(inspected.use, training=training))
        # Such an input is fixed only if it keeps every rule. One of ours may break others on any model.
        rules = takers if holds_ids or isinstance(case, SimulatedTurn) or named is None else [named]
        try:
            verdicts = [(rule, each) for rule in rules for each in rule.judge(inspected, case)]
        except (AttributeError, IndexError):
            raise InputError(
                f"The repro file's input does not suit its rule, {key}. Run the check again."
            ) from None
        broken = [(rule, each) for rule, each in verdicts if isinstance(each, Violation)]
        errors = [each for rule, each in broken if is_error(rule, each)]
        same = [each for rule, each in broken if each.key == key.partition(":")[2] and named in (None, rule)]
        if shown := same or (errors if named is None else []):
            return Replay(violation_example(inspected, case, shown[0]), True, True, self.notes)
        doubts = [each.summary for each in errors if len(rules) > 1]
        doubts += [each.reason for _, each in verdicts if isinstance(each, NotCompared) and not each.apart]
        if isinstance(case, Case) and side.ask(case).error is not None:
            doubts.append("this input is now refused")
        self.notes += [f"{each} here, which does not count as fixed" for each in doubts[:1]]
        return Replay(make_example(case, []), False, not doubts, self.notes)

    def settings(self, then: dict[str, Any]) -> Replay:
        side = self.load(self.repro.sides[0], self.choices.backend or self.choices.reference)
        if side is None or side.facts() is None:
            return self.recorded_only()
        now = settings_since(then, inspect_model(side))
        example = make_example(None, [], then_and_now(then, then, now))
        return Replay(example, bool(changed_settings(then, now)), True, self.notes)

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
        complete = all(live or side.model is None for live, side in ((reference, left), (other, right)))
        if expected.is_refusal and actual.is_refusal:
            self.notes.append("both backends now refuse this input, which does not count as fixed")
            complete = False
        if isinstance(case, Count):
            self.notes.append("only token counts were compared, and equal counts do not show equal IDs")
        were_two = left.backend.name != right.backend.name and not left.is_baseline
        if were_two and reference is not None and other is not None and reference.name == other.name:
            self.notes.append(f"{other.name} was compared with itself. Name another backend")
            complete = False
        return Replay(make_example(case, sides), not case.agree(expected, actual), complete, self.notes)


def _machine(each: Environment) -> dict[str, object]:
    return {"Python": each.python, "the platform": each.platform, **each.packages, **each.switches}


def _changes(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    return [f"{name} was {then.get(name)}, and is {now[name]}" for name in now if then.get(name) != now[name]]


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
    try:
        if repro.rule is not None:
            result = replayer.violation(repro.rule)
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
