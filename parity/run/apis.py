"""Runs the `apis` suite on one backend."""

from parity.backends import Loaded
from parity.cases import ApiChat
from parity.cases.operations.api_chat import other_apis
from parity.cases.suites import Suite
from parity.cases.suites.apis import APIS
from parity.compare.apis import lacks_api
from parity.errors import NotRunError
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.session import Session


def probe_apis(session: Session, side: Loaded, outcome: Outcome) -> None:
    """An API that the backend cannot render is reported as not run, and the other is still compared."""
    suite, apis = session.suites.build(APIS), other_apis(session.target.apis)
    if not apis:
        raise NotRunError("no API but chat was named. Add --api responses or --api messages")
    if suite.note:
        raise NotRunError(f"{suite.note}, so nothing says what its prompts must be")
    if not side.traits.has_request_layer:
        if not any(session.sides.traits(each).has_request_layer for each in session.target.under_test):
            raise NotRunError("no chosen backend serves an API. Add --backend vllm, or a server's URL")
        outcome.not_applicable = f"{side.name} is a tokenizer, and serves no API"
        return
    for api in apis:
        try:
            if side.refusal is None and (reason := lacks_api(side, api)):
                raise NotRunError(reason)
            own = Suite([case for case in suite.cases if isinstance(case, ApiChat) and case.api == api])
            compare_suite(comparison_with(session, side), own, outcome)
        except NotRunError as error:
            if type(error) is not NotRunError:  # A crash is reported with its case.
                raise
            outcome.not_run = outcome.not_run or str(error)
