"""Runs the `pooling` suite on one backend, and judges how that pools."""

from dataclasses import dataclass

from parity.backends import traits_of
from parity.backends.served_kind import ONLY_TEXT, pools_images
from parity.cases.contract import TEMPLATE
from parity.cases.suites.pooling import QUERY, request_for
from parity.compare.unasked import UNASKED
from parity.errors import NotRunError
from parity.rules import same_pooling
from parity.run.audits import judged_without_input
from parity.run.comparing import compare_suite
from parity.run.contract import contract_in
from parity.run.deployment import has_contract
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.pooling import pooling_comparison, pooling_reference, serves_pooling
from parity.run.session import Session

_DENSE_UNREAD = (
    "vLLM applies the base model's Dense modules, and their weights are not here in the adapter's form, "
    "so nothing shows that training left them alone. Download both models and name them, or merge them"
)


def _forms(session: Session) -> set[str]:
    """Tells whether the user's data and trained rows are texts, chats or both."""
    forms: set[str] = {kind for kind, _ in session.target.own_suites.values()}
    had_chats = has_contract(session) and contract_in(session).values_of(TEMPLATE)
    return forms | {"chats"} if had_chats else forms


@dataclass(frozen=True)
class PoolingCell(PlannedCell):
    def work_ahead(self, session: Session) -> None:
        if traits_of(self.backend).takes_serve_args and session.suites.build(self.suite).cases:
            pooling_reference(session)

    def run(self, session: Session, outcome: Outcome) -> None:
        side, suite = session.sides.load(self.backend), session.suites.build(self.suite)
        if side.refusal is not None:
            raise NotRunError("it cannot load the model")
        if suite.note or not serves_pooling(side):
            reason = suite.note or f"{side.name} does not show the input of a pooling route"
            if side.traits.has_request_layer and not suite.note:
                gap = f"{reason}, so that was not compared. Use --backend vllm"
                if self.suite in (session.target.suites or ()) or side.traits.takes_sglang_args:
                    raise NotRunError(gap)
                outcome.notes.append(gap)
            outcome.not_applicable = reason
            return
        comparison = pooling_comparison(session, side)
        outcome.backends[comparison.reference.name] = comparison.reference.info
        compare_suite(comparison, suite, outcome)
        if not outcome.was_answered:
            raise NotRunError(UNASKED.reason)
        if side.traits.takes_serve_args:
            served, kind = same_pooling.Pooler(**side.call("pooler")), session.files.kind()
            ids = comparison.reference.ask(request_for(kind, QUERY)).ids or []
            found = [*same_pooling.violations(session.sides.inspected(), kind, served, ids, _forms(session))]
            release = session.files.release()
            adapter, base = release.adapter, release.served_base
            shared = same_pooling.shares_dense(adapter, base) if adapter and base else True
            if shared is False:
                found.append(same_pooling.OTHER_DENSE)
            judged_without_input(same_pooling.RULE, 1, found, outcome)
            if shared is None:
                outcome.not_run = outcome.not_run or _DENSE_UNREAD
        flags = session.target.serve_flags()
        if flags.value("--mm-processor-kwargs") and pools_images(session.files.model, flags):
            outcome.not_run = outcome.not_run or f"{ONLY_TEXT}, so --mm-processor-kwargs is not checked"
