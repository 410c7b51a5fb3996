"""Compares vLLM's pooling routes with the library that trains such a model."""

from dataclasses import dataclass

from parity.backends import Loaded, Side, traits_of
from parity.backends.spec import in_interpreter
from parity.backends.table import HF_POOLING, SENTENCE_TRANSFORMERS
from parity.cases import Pooled
from parity.compare.unasked import is_meant_for
from parity.compare.verdicts import Violation
from parity.errors import NotRunError
from parity.explain import Comparison
from parity.memo import once
from parity.models.kind import GENERATING, model_kind
from parity.models.sentence_files import is_sentence_model
from parity.rules import same_task
from parity.run.audits import judged_without_input
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.session import Session

TASK = "task"
_PROMPT_UNKNOWN = (
    "a language model ranks by a prompt around the query and the document, and its files do not say which. "
    "Load it with sentence-transformers' CrossEncoder, give it training's chat template, and save it"
)


def serves_pooling(side: Side) -> bool:
    return is_meant_for(side, Pooled(""))


def pooling_reference(session: Session) -> Loaded:
    """Returns the library that trains this model. It runs in the reference's environment."""
    model, served = session.files.model, session.files.kind()
    # /classify takes one text, which a cross-encoder of sentence-transformers does not.
    is_theirs = is_sentence_model(model) and served != "classification"
    if served == "reranking" and not (is_theirs or model.host) and model_kind(model) in GENERATING:
        raise NotRunError(_PROMPT_UNKNOWN)
    kind = SENTENCE_TRANSFORMERS if is_theirs else HF_POOLING
    reference = session.target.reference
    place = reference if "==" in reference.partition("@")[0] else reference.partition("@")[2]
    python = None if traits_of(reference).remote else place
    side = session.sides.load(in_interpreter(kind, python), reference=True)
    if side.refusal is not None:
        raise NotRunError(f"{side.name} cannot load the model: {side.refusal}")
    return side


@once
def pooling_comparison(session: Session, side: Side) -> Comparison:
    return session.comparison(pooling_reference(session), side)


def other_task(session: Session) -> list[Violation]:
    files = session.files
    if not files.is_available():
        return []
    return list(same_task.violations(files.model, session.target.serve_flags(), files.kind()))


@dataclass(frozen=True)
class TaskCell(PlannedCell):
    """The served task decides which suites apply, so a wrong one is reported whichever were chosen."""

    def run(self, session: Session, outcome: Outcome) -> None:
        judged_without_input(same_task.RULE, 1, other_task(session), outcome)
