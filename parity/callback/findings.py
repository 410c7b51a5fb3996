"""Has the rules of a check judge the rows of a run that is still going, and says what they found."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from parity.callback.handover import Found, Job
from parity.cases import Chat
from parity.cases.contract import Contract
from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.engine.judging import is_error, judge
from parity.explain.causes.reshapings import RESHAPINGS
from parity.inputs.contract import contract_of
from parity.inputs.trained import KIND
from parity.inputs.trained.causes import TRAIN_EMBEDDINGS
from parity.models.files import CANNOT_BE_MERGED
from parity.redaction import private
from parity.rules import (
    RULES,
    Rule,
    adapter_loads,
    contract_met,
    same_answer,
    trained_embeddings,
    trained_ids,
)
from parity.rules.rule import only_metadata
from parity.run.deployment import THINKING_UNKNOWN, possible_arguments, serve_either_way
from parity.run.session import Session
from parity.severity import Circumstances, Seen, severity_of
from parity.text import plural

_SAVE_THE_TEMPLATE = (
    "The trainer uses a template of its own, and saves the tokenizer's. Before trainer.train(), set "
    "trainer.processing_class.chat_template = trainer.chat_template. This needs no new training: "
    "`parity serve-config` writes the flag that serves the trainer's template."
)
_KEEP_STOPS = " If you changed EOS, save trainer.model.generation_config there too."
_DONE_TO_TOOLS = ("tool-envelope", "tool-dropped-key", "tool-added-null", "tool-key-order")
_COMPLETIONS = " Tell the callback too, with ParityCallback(served_as='completions')."


def findings_on(session: Session, rows: Sequence[TrainedRow], job: Job) -> list[Found]:
    inspected = session.sides.inspected_for("trained")
    parts = KIND.parts(inspected, rows, range(len(rows)))
    figures = sum((each.figures for each in parts), Counter[str]())
    broken: dict[tuple[str, str], list[tuple[Rule, Violation]]] = {}
    for verdicts in judge(inspected, list(RULES.values()), [each.inputs for each in parts], KIND.holds_ids):
        of_row = {
            (rule.name, each.key): (rule, each)
            for rule, _, each in verdicts
            if rule and isinstance(each, Violation)
        }
        for key, pair in of_row.items():
            broken.setdefault(key, []).append(pair)
    if job.is_first_step and len({len(row.ids) for row in rows}) == 1:
        broken.pop(("trained-mask", "never-stops"), None)  # These few texts may all have been truncated.
    found = [
        _found(
            rule,
            KIND.with_file_in_view(first, figures),
            job,
            f"{len(rest) + 1:,} of {plural(len(rows), 'row')}",
        )
        for (rule, first), *rest in broken.values()
    ]
    is_shown = any(each.fix == _SAVE_THE_TEMPLATE for each in found)
    found += [_found(*each, job) for each in _of_the_model(session, rows, job, is_shown)]
    if job.served_as != "completions":
        contract = contract_of(each for part in parts for each in part.inputs)
        found += [_found(contract_met.RULE, each, job) for each in _of_the_contract(inspected, contract)]
        chats = [each for part in parts for each in part.served if isinstance(each, Chat) and each.tools]
        found += [_found(same_answer.RULE, each, job) for each in _of_the_tools(inspected, chats)]
    return sorted(found, key=lambda each: not each.is_error)


def _of_the_contract(inspected: InspectedModel, contract: Contract) -> Iterator[Violation]:
    unserved = contract_met.unserved_system_prompt(inspected, contract)
    # Its warning is about all rows, and a few cannot show that.
    yield from (each for each in unserved if is_error(contract_met.RULE, each))
    if possible := possible_arguments(inspected.side, contract):
        fix = f"{serve_either_way(possible)}."
        yield Violation(THINKING_UNKNOWN, "thinking-unknown", fix=fix, seen=Seen.DOUBTFUL_TRAINED_ROW)


def _of_the_tools(inspected: InspectedModel, chats: list[Chat]) -> Iterator[Violation]:
    """No vLLM is asked here, and another server may leave the tools alone. So these are warnings."""
    chats = list(filter(inspected.side.can, {repr(each.tools): each for each in chats}.values()))
    for reshaping in (each for each in RESHAPINGS if each.key in _DONE_TO_TOOLS):
        for chat in chats:
            sent = replace(chat, tools=reshaping.apply(chat).tools)
            if inspected.side.ask(chat).text != inspected.side.ask(sent).text:
                summary = f"{reshaping.summary.format(server='vLLM')}, so it will serve other prompts"
                yield Violation(summary, reshaping.key, fix=reshaping.fix, seen=Seen.DOUBTFUL_TRAINED_ROW)
                break


def _found(rule: Rule, violation: Violation, job: Job, count: str = "") -> Found:
    fix = violation.fix or rule.fix
    if violation.key == "no-template":
        fix += _COMPLETIONS
    elif job.template is not None and rule is trained_ids.RULE and violation.cause is Cause.TEMPLATE_SOURCE:
        fix = _SAVE_THE_TEMPLATE
    return Found(rule.name, violation.key, is_error(rule, violation), violation.summary, fix, count)


def _of_the_model(
    session: Session, rows: Sequence[TrainedRow], job: Job, is_template_shown: bool
) -> Iterator[tuple[Rule, Violation]]:
    """Yields what these rows need not show, and later ones or a check would."""
    inspected = session.sides.inspected()
    for rule in RULES.values():
        if rule.probes is only_metadata and severity_of(Circumstances(rule.seen)) == "error":
            yield from ((rule, each) for each in rule.violations(inspected, None))
    used = {token for row in rows for tokens in row.run_faults.values() for token in tokens}
    if not used and (unused := set().union(*job.untrained.values()) - {inspected.facts.role_id("pad")}):
        shown = private(inspected.piece(min(unused)), "a token")
        summary = (
            f"{shown} is new, and its embedding rows are not trained and saved. No row so far needs them"
        )
        seen = Seen.DOUBTFUL_TRAINED_ROW
        yield trained_embeddings.RULE, Violation(summary, "unused", fix=TRAIN_EMBEDDINGS, seen=seen)
    if obstacle := job.adapter_obstacle:
        summary = f"vLLM will not load this adapter, because of its {obstacle}"
        fix = adapter_loads.RULE.fix + _KEEP_STOPS
        if obstacle in CANNOT_BE_MERGED:
            fix = f"PEFT cannot merge it either. {adapter_loads.TRAIN_PLAIN_LORA}"
        # It is no error, since the run may be meant for merging, or for another server.
        yield adapter_loads.RULE, Violation(summary, "refused", fix=fix, seen=Seen.DOUBTFUL_TRAINED_ROW)
    if job.template is not None and job.is_first_step and not is_template_shown:
        chats = [each for each in session.suites.build("chat").cases if isinstance(each, Chat)]
        prompts = [each for each in chats if each.add_generation_prompt and not (each.tools or each.template)]
        own = inspected.side.answer(prompts)
        trainers = inspected.side.answer([replace(each, template=job.template) for each in prompts])
        if any(ours.ids != theirs.ids for ours, theirs in zip(own, trainers, strict=True)):
            summary = "the trainer's chat template gives other prompts than the one that will be saved"
            yield trained_ids.RULE, Violation(summary, "other-template", cause=Cause.TEMPLATE_SOURCE)
