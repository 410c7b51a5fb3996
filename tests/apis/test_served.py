"""Chats that are sent to the real vLLM by the Responses API and the Messages API."""

from contextlib import nullcontext
from pathlib import Path

import pytest

from parity.backends import LoadOptions, Side
from parity.cases import ApiChat, Chat
from parity.cases.suites.chat import BRIEF, QUESTION, REPLY, TOOLS, assistant, parts, system, user
from parity.compare import Pair
from parity.compare.apis import by_apis
from parity.explain import Comparison
from parity.explain.diagnose import diagnose
from parity.models import resolve_model
from parity.report import read_report
from tests.findings import errors, only_error
from tests.logs.verdicts import write
from tests.releases import sharing
from tests.servers import stock_templates

pytestmark = pytest.mark.usefixtures("needs_vllm")
BOTH = ["responses", "messages"]
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "look_up_tide", "arguments": {}}}
_UNTYPED = {"type": "function", "function": {"name": "f", "description": "d", "parameters": {}}}
_CALLS = [
    assistant("") | {"tool_calls": [_CALL]},
    {"role": "tool", "content": "6", "tool_call_id": "a1b2c3d4e"},
]


def keys(findings):
    return {each.name.partition("(")[2].partition(")")[0] for each in findings}


def cell_of(report, suite, backend="vllm"):
    return next(each for each in report.models[0].cells if (each.suite, each.backend) == (suite, backend))


def logged_as_rendered(pool, folder, spelled):
    """Returns a log of each conversation in each spelling, with the IDs that vLLM gives that very request."""
    side = pool.load("vllm", resolve_model(str(folder)), LoadOptions())
    asked = [(name, api, row[api]) for name, row in spelled.items() for api in BOTH]
    answers = side.answer([ApiChat.of(Chat([]), api, body) for _, api, body in asked])
    return {
        (name, api): {"url": f"/v1/{api}", "request": body, "prompt_token_ids": answer.ids}
        for (name, api, body), answer in zip(asked, answers, strict=True)
    }


def causes_by_row(report, log):
    found = {}
    for finding in errors(report):
        assert finding.proven, finding.summary
        for place in report.models[0].places_of(finding):
            found.setdefault(list(log)[int(place.split()[-1]) - 1], set()).update(keys([finding]))
    return found


@pytest.mark.parametrize("backend", ["vllm", "rust"])
def test_one_conversation_in_three_apis(check, pool, model_folder, spelled, tmp_path, backend):
    """The reference alone proves each cause too, so a log is explained where there is no vLLM."""
    log = logged_as_rendered(pool, model_folder("smollm3"), spelled)
    requests = [{"file": str(write(tmp_path / "log.jsonl", log.values()))}]
    report = check(model_folder("smollm3"), backends=[backend], suites=[], requests=requests)
    assert causes_by_row(report, log) == {
        ("system in 2 blocks", "messages"): {"messages:system-blocks"},
        ("assistant in 2 parts", "responses"): {"responses:answer-parts"},
        ("prefill", "messages"): {"messages:prefill"},
        ("system later", "messages"): {"messages:later-system"},
    }
    counts = cell_of(report, "requests:log", "hf").counts
    assert (counts.agreed, counts.differed) == (26, 4)
    assert all(
        "the Messages API" in each.summary or "the Responses API" in each.summary for each in errors(report)
    )


def test_enabled_thinking_does_not_reach_gemmas_template(check, pool, copy_of, spelled, tmp_path):
    folder = copy_of("smollm2").set_template(stock_templates()["gemma4"].read_text())
    log = logged_as_rendered(pool, folder, {name: spelled[name] for name in ("thinking on", "thinking off")})
    requests = [{"file": str(write(tmp_path / "log.jsonl", log.values()))}]
    report = check(folder, backends=["vllm"], suites=[], requests=requests)
    assert causes_by_row(report, log) == {("thinking on", "messages"): {"messages:thinking-on"}}
    assert only_error(report).cause == "template-hidden-inputs"


def test_unusual_requests_are_warnings_on_our_probes(check, plain_model):
    report = check(plain_model, backends=["rust", "vllm"], suites=["apis"], apis=BOTH)
    assert report.verdict == "pass" and all(each.proven for each in report.findings)
    hazards = {"responses:answer-parts", "messages:system-blocks", "messages:prefill", "messages:thinking-on"}
    assert hazards <= keys(report.findings)
    assert report.models[0].apis == BOTH and cell_of(report, "apis", "rust").status == "not-applicable"
    assert cell_of(report, "apis").operations.keys() == {"chat:responses", "chat:messages"}


def test_the_responses_api_adds_a_second_bos_to_every_chat(run_cli, tiny_model, pool, monkeypatch):
    monkeypatch.setattr("parity.cli.repro.Pool", lambda: nullcontext(pool))
    done = run_cli(
        "check",
        tiny_model,
        "--backend",
        "vllm",
        "--suite",
        "apis",
        "--api",
        "responses",
        "--report",
        "r.json",
    )
    finding = only_error(read_report(Path("r.json")))
    assert (finding.cause, finding.proven) == ("bos-eos-count", True) and "Responses API" in done.output
    trained, served = (each.ids for each in finding.witness.sides)
    assert served == [0, *trained] and trained[0] == 0
    assert run_cli("repro", finding.repro).exit_code == 1
    assert "POST /v1/responses/render" in run_cli("repro", finding.repro, "--snippet").output


@pytest.mark.parametrize(
    ("api", "chat", "key"),
    [
        ("messages", Chat([QUESTION | {"name": "Ada"}]), "message-name"),
        ("messages", Chat([system(""), QUESTION]), "empty-system"),
        ("messages", Chat([QUESTION], tools=[_UNTYPED]), "input-schema"),
        ("responses", Chat([QUESTION], template_kwargs={"reasoning_effort": "low"}), "effort"),
        ("responses", Chat([QUESTION, assistant("One moment."), *_CALLS], tools=TOOLS), "merged-answers"),
    ],
)  # fmt: skip
def test_other_conversions_are_proven(pool, plain_model, api, chat, key):
    model, options = resolve_model(str(plain_model)), LoadOptions()
    pair = Pair(pool.load("hf", model, options, reference=True), pool.load("vllm", model, options))
    assert not pair.differs(chat)
    (found,) = diagnose(Comparison(pair, pool, options), pair.differs(ApiChat.of(chat, api)))
    assert found.key == f"{api}:{key}" and found.proof


_ACCENTED = _CALL | {"function": {"name": "look_up_tide", "arguments": {"harbour": "Sète"}}}
_IN_PARTS = [_CALLS[0], _CALLS[1] | {"content": parts("6", "Rising.")}]


def test_what_an_api_does_with_harmony_is_named(pool, copy_of):
    folder = copy_of("smollm2").set("config.json", model_type="gpt_oss")
    folder.set_template(stock_templates()["gptoss"].read_text())
    model, options = resolve_model(str(folder)), LoadOptions()
    pair = Pair(pool.load("hf", model, options, reference=True), pool.load("vllm", model, options))
    comparison, high = Comparison(pair, pool, options), {"reasoning_effort": "high"}
    for api, messages, arguments, key in [
        ("responses", [], {"enable_thinking": False}, "effort-refused"),
        ("responses", _IN_PARTS, {}, "result-parts-refused"),
        ("responses", [_CALLS[0] | {"content": "Wait."}, _CALLS[1]], high, "text-before-call"),
        ("messages", _IN_PARTS, high, "result-blocks"),
        ("messages", [_CALLS[0] | {"tool_calls": [_ACCENTED]}, _CALLS[1]], {}, "input-as-json"),
    ]:
        case = ApiChat.of(Chat([QUESTION, *messages], template_kwargs=arguments), api)
        found = diagnose(comparison, pair.differs(case))
        assert found[0].key == f"{api}:{key}" and all(each.proof for each in found)

    body = {"messages": [user(parts("One.", "Two."))]}
    logged = ApiChat.of(Chat([user("One.\nTwo.")]), "messages", body)
    assert "harmony" in [each.key for each in diagnose(comparison, pair.differs(logged))]

    # A logged request's effort reaches Harmony again.
    served = pair.other.ask(ApiChat.of(Chat([QUESTION], template_kwargs=high), "responses"))
    assert (
        pair.other.ask(Chat([QUESTION], template_kwargs=high | {"enable_thinking": True})).ids == served.ids
    )
    # A user's finished chat is compared up to its last answer.
    (prompt,) = by_apis({0: [Chat([QUESTION, REPLY], False)]}, ["chat"], pair.other)[0][0]
    assert prompt == Chat([QUESTION])


@pytest.fixture
def with_chats(check, plain_model, tmp_path):
    def run(conversations, apis, **target):
        file = write(tmp_path / "mine.jsonl", conversations)
        return check(
            plain_model,
            **{"backends": ["vllm"], "suites": [], **target},
            chats=[{"file": str(file)}],
            apis=apis,
        )

    return run


def never_asked(monkeypatch, is_lost):
    can = Side.can
    monkeypatch.setattr(Side, "can", lambda side, case: can(side, case) and not is_lost(side, case))


@pytest.mark.parametrize("apis", [["responses"], ["chat", "messages"]], ids=["every case", "some cases"])
def test_chats_that_were_not_asked_do_not_pass(with_chats, monkeypatch, apis):
    never_asked(monkeypatch, lambda _, case: isinstance(case, ApiChat))
    report = with_chats([{"messages": [QUESTION, REPLY]}], apis)
    counts = cell_of(report, "chats:mine").counts
    assert (report.verdict, counts.agreed, counts.uncompared, counts.apart) == ("incomplete", 0, 1, {})


@pytest.mark.parametrize("suite", ["apis", "chat"])
def test_a_named_suite_that_was_not_asked_does_not_pass(check, plain_model, monkeypatch, suite):
    never_asked(
        monkeypatch, lambda side, case: side.name == "vllm" and getattr(case, "api", "") != "messages"
    )
    report = check(plain_model, backends=["rust", "vllm"], suites=[suite], apis=BOTH)
    assert report.verdict != "pass" and [each.backend for each in report.not_run] == ["vllm"]


def test_a_tokenizer_with_no_chats_is_not_asked_for_logged_ones(check, pool, plain_model, tmp_path):
    ids = pool.load("hf", resolve_model(str(plain_model)), LoadOptions()).ask(Chat([QUESTION])).ids
    log = write(tmp_path / "log.jsonl", [{"messages": [QUESTION], "prompt_token_ids": ids}])
    report = check(plain_model, backends=["tokenizers"], suites=["chat"], requests=[{"file": str(log)}])
    assert (report.verdict, report.not_run) == ("pass", [])


def test_ordinary_chats_pass_by_every_api(with_chats):
    rows = [{"messages": [BRIEF, QUESTION, REPLY]}, {"messages": [QUESTION, *_CALLS, REPLY], "tools": TOOLS}]
    report = with_chats(rows, ["chat", *BOTH])
    cell = cell_of(report, "chats:mine")
    assert report.verdict == "pass" and cell.counts.agreed == 2
    assert [cell.operations[name] for name in ("chat", "chat:responses", "chat:messages")] == [2, 2, 2]


def test_a_hazard_is_an_error_in_the_users_chats_and_only_by_its_api(with_chats):
    rows = [{"messages": [QUESTION, REPLY], "chat_template_kwargs": {"enable_thinking": True}}]
    assert with_chats(rows, ["chat", "responses"]).verdict == "pass"
    report = with_chats(rows, ["messages"], redact=True)
    assert keys([only_error(report)]) == {"messages:thinking-on"} and "high tide" not in repr(report)
    assert "chat" not in cell_of(report, "chats:mine").operations and report.models[0].apis == ["messages"]


def test_a_chat_that_an_api_cannot_say_is_not_compared(with_chats):
    report = with_chats(
        [{"messages": [QUESTION, REPLY]}, {"messages": [{"role": "pilot", "content": "Go"}]}], BOTH
    )
    counts = cell_of(report, "chats:mine").counts
    assert report.verdict == "incomplete" and counts.agreed == 1 and "role" in next(iter(counts.not_compared))


def test_trained_rows_and_a_snapshots_prompts_are_sent_by_the_api(run_cli, tiny_model, pool, monkeypatch):
    monkeypatch.setattr("parity.cli.record.Pool", lambda: nullcontext(pool))
    reference = pool.load("hf", resolve_model(str(tiny_model)), LoadOptions(), reference=True)
    prompt, whole = (reference.ask(each).ids for each in (Chat([QUESTION]), Chat([QUESTION, REPLY], False)))
    labels = [-100] * len(prompt) + whole[len(prompt) :]
    write(Path("rows.jsonl"), [{"input_ids": whole, "labels": labels, "messages": [QUESTION, REPLY]}])
    assert not run_cli(
        "record", tiny_model, "--trained", "rows.jsonl", "--suite", "streaming", "-o", "s.jsonl"
    ).exit_code
    for given, suite in (
        (("--trained", "rows.jsonl"), "trained:rows"),
        (("--against", "s.jsonl"), "baseline"),
    ):
        check = (
            "check",
            tiny_model,
            *given,
            "--backend",
            "vllm",
            "--suite",
            "streaming",
            "--report",
            "r.json",
        )
        assert run_cli(*check, "--api", "messages").exit_code == 0
        assert cell_of(read_report(Path("r.json")), suite).operations["chat:messages"] == 1
        run_cli(*check, "--api", "responses")
        finding = only_error(read_report(Path("r.json")))
        assert keys([finding]) == {"responses:special-tokens"} and finding.suites == [suite]


def test_a_scan_sends_chats_by_the_api(run_cli, tiny_model):
    write(Path("mine.jsonl"), [{"messages": [user("Hi"), REPLY]}])
    scan = ("scan", tiny_model, "mine.jsonl", "--backend", "vllm", "--workers", "1")
    assert [run_cli(*scan, "--api", api).exit_code for api in BOTH] == [1, 0]


@pytest.mark.slow
def test_the_rust_front_end_is_asked_by_its_own_routes(check, plain_model):
    report = check(plain_model, backends=["vllm-rs"], suites=["apis"], apis=BOTH)
    assert report.verdict == "pass" and all(each.proven for each in report.findings)
    assert "messages:empty-question" in keys(report.findings)
    assert cell_of(report, "apis", "vllm-rs").operations.keys() == {"chat:responses", "chat:messages"}


def test_the_pytest_option_reaches_suite_files_and_the_fixture(pytester, tiny_model, pool):
    pytester.makefile(
        ".parity.toml",
        m=f'model = "{tiny_model}"\nbackends = ["vllm"]\nsuites = ["apis"]\napis = ["messages"]',
    )
    pytester.makepyfile(
        f"import pytest\n@pytest.mark.parity(model={str(tiny_model)!r}, backends=['vllm'])\n"
        f"def test_hi(parity_check): parity_check.chat([{QUESTION}])"
    )
    with sharing(pool):
        pytester.runpytest_inprocess("--parity").assert_outcomes(passed=2)
        pytester.runpytest_inprocess("--parity", "--parity-api", "responses").assert_outcomes(failed=2)
