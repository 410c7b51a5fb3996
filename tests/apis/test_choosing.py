"""`--api` where no vLLM is needed."""

import pytest

import parity
from parity.cases.suites.chat import QUESTION
from parity.errors import InputError
from parity.gate import Policy
from parity.gate.judge import judge
from tests.logs.verdicts import write
from tests.releases import sharing

_CHAT_ONLY = """
class Backend:
    operations, traits = ("encode", "chat"), {"has_request_layer": True}

    def __init__(self, model):
        pass
"""


def test_a_server_that_renders_no_other_api_is_not_run(check, plug_in, tiny_model, tmp_path):
    backend = plug_in("chatonly", _CHAT_ONLY)
    chats = [{"file": str(write(tmp_path / "mine.jsonl", [{"messages": [QUESTION]}]))}]
    report = check(tiny_model, backends=[backend], suites=["apis"], chats=chats, apis=["messages"])
    assert report.verdict == "incomplete"
    assert {suite for each in report.not_run for suite in each.suites} == {"apis", "chats:mine"}
    assert all("no /v1/messages/render" in each.reason for each in report.not_run)


def test_with_no_api_the_suite_is_neither_planned_nor_demanded(check, tiny_model):
    report = check(tiny_model)
    (model,) = report.models
    assert model.apis == ["chat"] and "apis" not in {cell.suite for cell in model.cells}

    def reasons():
        return judge(report, str(tiny_model), ["rust"], Policy(), without=["baseline", "trained"]).reasons

    assert not reasons()
    model.apis.append("messages")
    assert "did not run the required suites apis" in reasons()[0].text


@pytest.mark.parametrize(("apis", "words"), [("messages", "no chosen backend serves"), ("chat", "Add --api")])
def test_the_suite_does_not_pass_with_nothing_to_ask(pool, tiny_model, apis, words):
    with sharing(pool):
        report = parity.check(tiny_model, ["rust"], suites=["apis", "streaming"], apis=apis)
    assert report.verdict == "incomplete" and words in report.not_run[0].reason


@pytest.mark.parametrize(
    "options", [{"apis": ["anthropic"]}, {"apis": []}, {"apis": ["messages"], "served_as": "completions"}]
)
def test_a_wrong_choice_is_refused(tiny_model, options):
    with pytest.raises(InputError, match="api"):
        parity.check(tiny_model, **options)
