"""A real llama-server behind a proxy that hides its routes to IDs, or that changes what passes through."""

import html
import json
import re
from contextlib import contextmanager

import pytest
import urllib3

from parity.report import write_report
from parity.report.brief import what_was_proven
from tests.findings import errors, finding_of, only_error
from tests.ggufs import LLAMA_SERVER, write_gguf
from tests.proxies import OPENAI_ROUTES, passing_on, proxy
from tests.servers import running

pytestmark = [
    pytest.mark.xdist_group("wrapped llama.cpp"),
    pytest.mark.skipif(not LLAMA_SERVER, reason="llama-server is not installed: make llama.cpp"),
]
CHATS, TEXTS = "/v1/chat/completions", "/v1/completions"
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"


@contextmanager
def llama_server(file, *flags):
    command = [
        LLAMA_SERVER,
        "--model",
        file,
        "--host",
        "127.0.0.1",
        "--offline",
        "--no-warmup",
        "--threads",
        1,
    ]
    with running([*command, *flags], file.with_suffix(".log"), ready="server is listening") as (url, _):
        yield url


@pytest.fixture(scope="module")
def url(tiny_model, tmp_path_factory):
    file = write_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf", tiny_model, "gpt-2")
    # The output of a model with empty weights is no tool call, which its parser would refuse.
    with llama_server(file, "--skip-chat-parsing", "--no-prefill-assistant") as address:
        yield address


@pytest.fixture
def counted(check, tiny_model, url):
    """Checks by counts. Returns the report, and the bodies of the requests for a token."""

    def run(handle=passing_on, model=tiny_model, server=url, **target):
        with proxy(server, handle, OPENAI_ROUTES) as (address, seen):
            report = check(model, **{"backends": [address], "generate": True, "suites": ["chat"]} | target)
        return report, [each.body for each in seen if each.body]

    return run


def changing(change):
    return lambda path, body, send: send(path, change(body) if body and "messages" in body else body)


def with_usage(change):
    def handle(path, body, send):
        status, reply = send(path, body)
        return status, reply | {
            "usage": reply["usage"] | change(reply["usage"])
        } if "usage" in reply else reply

    return handle


def with_system_prompt(body):
    is_missing = body["messages"][0]["role"] != "system"
    return body | {
        "messages": [{"role": "system", "content": "You are kind."}] * is_missing + body["messages"]
    }


def without_system_prompt(body):
    return body | {"messages": [each for each in body["messages"] if each["role"] != "system"]}


def trimmed(body):
    return body | {"messages": [each | {"content": each["content"].strip()} for each in body["messages"]]}


def escaped(body):
    return body | {
        "messages": [each | {"content": html.escape(each["content"])} for each in body["messages"]]
    }


def joined(body):
    return "\n".join(f"{each['role']}: {each['content']}" for each in body["messages"]) + "\nassistant:"


def test_equal_counts_are_reported_as_counts(counted, run_cli, tiny_model, tmp_path, capsys):
    report, sent = counted(suites=None)
    model = report.models[0]
    address, said = model.backends[1].name, dict(what_was_proven(report, model))
    assert report.verdict == "pass"
    assert "give equal token counts on 15 inputs" in said["proven"] and "agree on" not in said["proven"]
    assert f"{address} gets the same IDs" in said["not proven"]
    promised = int(re.search(r"at most (\d+) requests", capsys.readouterr().err)[1])
    assert len(sent) <= promised < 25 and all(each["max_tokens"] == 1 for each in sent)
    write_report(report, tmp_path / "r.json")
    gate = ("gate", "r.json", "--model", tiny_model, "--require", "server", "--without=baseline,trained")
    blocked = run_cli(*gate)
    assert blocked.exit_code == 3 and "gave only token counts" in blocked.output
    (tmp_path / "pyproject.toml").write_text('[tool.parity]\nrequire_operations = { server = ["count"] }\n')
    released = run_cli(*gate)
    assert released.exit_code == 0 and "Equal counts do not show equal IDs" in released.output


@pytest.mark.parametrize(("base", "api"), [("/v1/openai",) * 2, ("/api/v4",) * 2, ("/v2", "/v2/v1")])
def test_a_base_url_need_not_end_in_v1(check, tiny_model, url, base, api):
    routes = {each.replace("/v1", api): each for each in OPENAI_ROUTES}
    with proxy(url, lambda path, body, send: send(routes[path], body), routes) as (address, _):
        report = check(tiny_model, backends=[address + base], generate=True, suites=["chat"])
    assert report.verdict == "pass"


def test_a_run_without_the_probes_is_incomplete(counted):
    assert counted(suites=["tabular"])[0].verdict == "incomplete"


def test_a_server_that_only_counts_is_no_reference(check, tiny_model, url):
    with proxy(url, passing_on, OPENAI_ROUTES) as (address, _):
        report = check(tiny_model, reference=address, generate=True, suites=["tabular"])
    assert report.verdict == "incomplete" and "a reference must give IDs" in report.not_run[0].reason


def test_counts_that_are_off_for_each_turn_or_only_on_digits(counted):
    def spaced(body):
        return body | {
            "messages": [
                each | {"content": each["content"].replace("3.14", "3 . 14")} for each in body["messages"]
            ]
        }

    def longer(body):
        marked = [
            each | {"content": "Aye. " * (each["role"] == "assistant") + each["content"]}
            for each in body["messages"]
        ]
        return body | {"messages": marked}

    assert "but not digits" in only_error(counted(changing(spaced))[0]).summary
    assert "for each turn" in only_error(counted(changing(longer))[0]).summary


def test_without_generate_nothing_is_generated(counted):
    report, sent = counted(generate=False)
    assert (report.verdict, sent) == ("incomplete", []) and "--generate" in report.not_run[0].reason


@pytest.mark.parametrize(
    ("handle", "cause", "words", "proven"),
    [
        (changing(with_system_prompt), "template-source", "default system prompt", False),
        (
            with_usage(lambda usage: {"prompt_tokens": usage["prompt_tokens"] + 1}),
            "bos-eos-count",
            "BOS",
            False,
        ),
        (
            with_usage(lambda usage: {"prompt_tokens": usage["prompt_tokens"] + 9}),
            "template-source",
            "same number",
            False,
        ),
        (changing(escaped), "implementation-gap", "but not punctuation", False),
        (changing(trimmed), "template-source", "trims the white space", False),
        (changing(lambda body: body | {"tools": []}), "template-drops-content", "leaves the tools out", True),
        (changing(without_system_prompt), "template-drops-content", "system prompt out", True),
        (
            lambda path, body, send: (
                send(TEXTS, {"prompt": joined(body), "max_tokens": 1}) if path == CHATS else send(path, body)
            ),
            "template-source",
            "applies no chat template",
            True,
        ),
    ],
    ids=["system prompt", "BOS", "preamble", "escape", "trim", "no tools", "no system", "no template"],
)
def test_the_counts_tell_the_causes_apart(counted, handle, cause, words, proven):
    report, sent = counted(handle)
    finding = finding_of(report, cause, words)
    assert (finding.severity, finding.proven) == ("error", proven) and len(sent) <= 20
    assert [each.cause for each in errors(report) if each.cause != "bos-eos-count"] in ([cause], [])


def test_counts_of_another_vocabulary(counted, model_folder):
    assert "wrong-tokenizer-served" in {
        each.cause for each in errors(counted(model=model_folder("smollm2"))[0])
    }


@pytest.mark.parametrize("special", [False, True])
def test_counts_of_a_tokenizer_that_lacks_an_added_token(counted, copy_of, tmp_path, special):
    model = copy_of("tiny").add_token("<tide>", special=special)
    report, sent = counted(model=model)
    assert only_error(report).cause == "wrong-tokenizer-served" and len(sent) <= 21

    def escaped(body):
        return json.loads(re.sub(r"(<\|end|<tide)", r"\1 " if special else r"\1", json.dumps(body)))

    file = write_gguf(tmp_path / "a.gguf", model, "gpt-2")
    with llama_server(file, "--skip-chat-parsing", "--no-prefill-assistant") as server:
        for handle in (passing_on, changing(escaped)):
            assert counted(handle, model=model, server=server)[0].verdict == "pass"


def test_counts_of_the_prefixes_that_llama_cpp_adds(counted, model_folder, tmp_path):
    with llama_server(write_gguf(tmp_path / "a.gguf", model_folder("tinyllama"))) as server:
        report, _ = counted(model=model_folder("tinyllama"), server=server)
    causes = {each.cause for each in errors(report)}
    assert "bos-eos-count" in causes and causes <= {
        "bos-eos-count",
        "prefix-after-special",
        "class-rebuilds-pipeline",
    }
    assert len(causes) == 2


def test_users_rows_are_counted_and_their_text_is_withheld(counted, tmp_path):
    asked, answer = {"role": "user", "content": "zq7canary"}, {"role": "assistant", "content": "No."}
    rows = [[asked, answer], [{"role": "system", "content": "Hush."}, asked]]
    (chats := tmp_path / "chats.jsonl").write_text("\n".join(json.dumps({"messages": each}) for each in rows))
    (texts := tmp_path / "texts.txt").write_text("one tide\ntwo tides\n")
    data = {"chats": [{"file": str(chats)}], "texts": [{"file": str(texts)}]}
    report, sent = counted(changing(with_system_prompt), redact=True, **data)
    cells = {each.data: each.counts for each in report.models[0].cells if each.backend != "hf"}
    assert (cells["chats"].agreed, cells["chats"].differed, cells["texts"].agreed) == (1, 1, 2)
    assert {each.summary for each in errors(report)} == {
        finding_of(report, "template-source", "system prompt").summary
    }
    assert sum("zq7canary" in json.dumps(each) for each in sent) == 2 and "zq7canary" not in repr(report)


@pytest.mark.parametrize(("more", "others"), [(0, []), (9, ["template-source"])])
def test_counts_that_stop_at_a_context_are_a_cut(counted, tmp_path, more, others):
    rows = ({"messages": [{"role": "user", "content": "tide " * each}]} for each in range(260, 290))
    (chats := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def cutting(path, body, send):
        if "tide tide" in json.dumps(body):
            return 200, {"usage": {"prompt_tokens": 256}}
        return with_usage(lambda usage: {"prompt_tokens": usage["prompt_tokens"] + more})(path, body, send)

    report, _ = counted(cutting, chats=[{"file": str(chats)}])
    assert {each.cause for each in errors(report)} == {*others, "truncation"}


def test_a_count_that_is_near_a_context_by_chance_is_no_cut(counted, tmp_path):
    rows = ({"messages": [{"role": "user", "content": "a" + " a" * each}]} for each in range(150, 270, 6))
    (chats := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fewer = with_usage(lambda usage: {"prompt_tokens": usage["prompt_tokens"] - 3})
    report, _ = counted(fewer, chats=[{"file": str(chats)}])
    assert {each.cause for each in errors(report)} == {"template-source"}


def test_completions_are_counted_where_chats_are_not_served(counted):
    report, sent = counted(served_as="completions")
    assert report.verdict == "pass" and sum("prompt" in each for each in sent) > 5


def test_a_difference_in_counts_is_replayed(check, run_cli, tiny_model, url):
    with proxy(url, changing(with_system_prompt), OPENAI_ROUTES) as (wrong, _):
        repro = only_error(check(tiny_model, backends=[wrong], generate=True, suites=["chat"])).repro
        assert run_cli("repro", repro, "--backend", wrong, "--generate").exit_code == 1
    with proxy(url, routes=OPENAI_ROUTES) as (right, _):
        done = run_cli("repro", repro, "--backend", right, "--generate")
    assert done.exit_code == 0 and "only token counts" in done.output


@pytest.mark.parametrize(
    ("refusal", "verdict"),
    [
        ((429, {}, {"Retry-After": 0}), "pass"),
        ((429, {}, {"Retry-After": 900}), "incomplete"),
        ((402, {}), "incomplete"),
        ((500, {}), "pass"),
    ],
)
def test_a_busy_server_is_waited_for_or_left_alone(counted, tmp_path, refusal, verdict):
    numbers = iter(range(100))
    (texts := tmp_path / "texts.txt").write_text("one tide\n")

    def limited(path, body, send):
        return refusal if body and next(numbers) == 3 + 5 else send(path, body)

    report, sent = counted(limited, texts=[{"file": str(texts)}])
    assert (report.verdict, errors(report)) == (verdict, [])
    assert (sent[8] == sent[9]) if verdict == "pass" else len(sent) == 9


@pytest.mark.parametrize(("is_spent", "verdict"), [(True, "incomplete"), (False, "fail")])
def test_a_spent_budget_is_no_refusal_of_a_prompt(counted, is_spent, verdict):
    numbers = iter(range(100))

    def limited(path, body, send):
        refuses = body and (next(numbers) >= 6 if is_spent else "1234567" in json.dumps(body))
        return (400, {"error": {"message": "No."}}) if refuses else send(path, body)

    assert counted(limited)[0].verdict == verdict


@pytest.mark.parametrize("status", [400, 404])
def test_a_server_without_tool_calls_passes_with_a_warning(counted, status):
    report, _ = counted(
        lambda path, body, send: (status, {}) if "tools" in (body or ()) else send(path, body)
    )
    assert report.verdict == "pass" and finding_of(report, "input-handling", "tools").severity == "warning"


def test_a_logged_prefill_that_the_server_continued_passes(check, tiny_model, tmp_path):
    messages = [{"role": "user", "content": "Tide?"}, {"role": "assistant", "content": "The tide is"}]
    request = {"messages": messages, "max_tokens": 1}
    with llama_server(write_gguf(tmp_path / "m.gguf", tiny_model, "gpt-2")) as address:
        response = urllib3.request("POST", address + CHATS, json=request).json()

    def verdict(excess):
        usage = {"prompt_tokens": response["usage"]["prompt_tokens"] + excess}
        row = {"request": request, "response": response | {"usage": usage}}
        (log := tmp_path / f"{excess}.jsonl").write_text(json.dumps(row))
        return check(tiny_model, suites=["streaming"], requests=[{"file": str(log)}]).verdict

    assert [verdict(0), verdict(1)] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda usage: {"completion_tokens": 50}, "generated 50 tokens"),
        (lambda usage: {"prompt_tokens": None}, "neither a prompt's IDs nor"),
        (lambda usage: {"prompt_tokens": 0}, "neither a prompt's IDs nor"),
    ],
)
def test_counts_that_cannot_be_used_are_not_run(counted, change, said):
    report, sent = counted(with_usage(change))
    assert (report.verdict, errors(report)) == ("incomplete", []) and said in report.not_run[0].reason
    assert len(sent) <= 5


@pytest.mark.parametrize(
    ("lost", "times", "status", "verdict"),
    [
        ("1234567", 1, 200, "pass"),
        ("1234567", 9, 200, "incomplete"),
        ("ebb one", 9, 200, "incomplete"),
        ("ebb one", 9, 500, "incomplete"),
        ("ebb one", 9, 502, "incomplete"),
    ],
)
def test_a_reply_with_no_count_does_not_stop_the_others(counted, tmp_path, lost, times, status, verdict):
    (texts := tmp_path / "texts.txt").write_text("ebb one\nebb two\n")
    left, zero = [True] * times, with_usage(lambda usage: {"prompt_tokens": 0})

    def losing(path, body, send):
        if lost in json.dumps(body) and left and left.pop():
            return zero(path, body, send) if status == 200 else (status, {})
        return send(path, body)

    report, sent = counted(losing, texts=[{"file": str(texts)}])
    assert (report.verdict, errors(report)) == (verdict, []) and "ebb two" in json.dumps(sent)


def test_counts_that_leave_out_the_cache_are_not_run(counted):
    counts = iter((30, 4, 1))
    report, _ = counted(with_usage(lambda usage: {"prompt_tokens": next(counts)}))
    assert report.verdict == "incomplete" and "cached tokens" in report.not_run[0].reason


def test_a_server_that_takes_only_max_completion_tokens(counted):
    def newer(path, body, send):
        is_old = path == CHATS and "max_tokens" in body
        return (400, {"error": {"message": "Use max_completion_tokens."}}) if is_old else send(path, body)

    assert counted(newer)[0].verdict == "pass"


def like_vllm(change):
    """Answers vLLM's /tokenize with what llama-server's own routes give for the changed request."""

    def handle(path, body, send):
        if path != "/tokenize":
            return 200, {"data": [{"id": "m", "owned_by": "a wrapper"}]}
        if "messages" not in body:
            return send(path, {"content": body["prompt"], "add_special": body["add_special_tokens"]})
        return send(path, {"content": change(body, send), "add_special": True})

    return handle


def test_a_wrapper_that_applies_no_template(check, tiny_model, url):
    with proxy(url, like_vllm(lambda body, _: joined(body)), ("/tokenize", "/v1/models")) as (address, _):
        finding = only_error(check(tiny_model, backends=[address], suites=["chat"]))
    assert finding.proven and "applies no chat template" in finding.summary and "wrapper" in finding.fix


def test_a_server_that_adds_keys_to_tools(check, counted, tiny_model, url):
    def closed(body):
        for tool in body.get("tools", ()):
            tool["function"]["parameters"]["additionalProperties"] = False
        return body

    with proxy(url, changing(closed)) as (address, _):
        by_ids = only_error(check(tiny_model, backends=[address], suites=["chat"]))
    by_counts = only_error(counted(changing(closed))[0])
    assert "`additionalProperties`" in by_ids.summary and "additionalProperties" in by_counts.summary
    assert all(each.proven and "pass tools on unchanged" in each.fix for each in (by_ids, by_counts))


def test_a_gateway_that_drops_template_arguments(check, counted, copy_of, tmp_path):
    folder = copy_of("tiny").path
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text() + "{% if tone %}Be {{ tone }}.{% endif %}")
    chat = {"messages": [{"role": "user", "content": "Ebb?"}], "chat_template_kwargs": {"tone": "calm"}}
    (file := tmp_path / "chats.jsonl").write_text(json.dumps(chat))
    data, dropping = (
        {"chats": [{"file": str(file)}]},
        changing(lambda body: body | {"chat_template_kwargs": {}}),
    )
    gguf = write_gguf(tmp_path / "a.gguf", folder, "gpt-2")
    with llama_server(gguf, "--skip-chat-parsing", "--no-prefill-assistant") as server:
        assert counted(model=folder, server=server, **data)[0].verdict == "pass"
        by_counts = only_error(counted(dropping, folder, server, **data)[0])
        with proxy(server, dropping) as (address, _):
            by_ids = only_error(check(folder, backends=[address], suites=["chat"], **data))
    for each in (by_ids, by_counts):
        assert (each.cause, each.proven) == ("template-hidden-inputs", True)
        assert "without the `chat_template_kwargs`" in each.summary


def test_no_jinja(check, counted, copy_of, tmp_path):
    folder = copy_of("tiny").path
    (folder / "chat_template.jinja").write_text(CHATML)
    with llama_server(
        write_gguf(tmp_path / "a.gguf", folder, "gpt-2", add_bos=False), "--no-jinja"
    ) as server:
        found = errors(check(folder, backends=[server], suites=["chat"]))
        (by_ids,) = (each for each in found if each.cause != "bos-eos-count")
        by_counts = only_error(counted(model=folder, server=server)[0])
    assert "runs with --no-jinja" in by_ids.summary and "ChatML" in by_counts.summary
    assert "without --no-jinja" in by_ids.fix and "without --no-jinja" in by_counts.fix


def test_stop_tokens_at_a_url_are_compared_under_generate(check, copy_of, url):
    folder = copy_of("tiny").path
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, 2]}))
    unasked = check(folder, backends=[url], suites=["chat"])
    assert unasked.verdict == "pass" and any(
        "stop tokens were not compared" in each for each in unasked.models[0].notes
    )
    finding = only_error(check(folder, backends=[url], suites=["chat"], generate=True))
    assert (finding.cause, finding.summary) == (
        "eos-pad-drift",
        "llama.cpp does not stop on <|pad|> (2), and the folder does",
    )


@pytest.mark.parametrize("status", [302, 401, 500, 502])
def test_a_gateway_may_hide_its_other_routes_in_any_way(check, tiny_model, url, status):
    def verdict(shown, **target):
        def gateway(path, body, send):
            return send(path, body) if path in shown else (status, {})

        with proxy(url, gateway) as (address, _):
            report = check(tiny_model, backends=[address], generate=True, suites=["chat"], **target)
        return report.verdict, " ".join(each.reason for each in report.not_run)

    assert verdict(("/v1/models", CHATS)) == ("pass", "")
    assert verdict((CHATS,), served_model_name="m") == ("pass", "")
    assert verdict(("/v1/models", TEXTS), served_as="completions") == ("pass", "")
    assert verdict(("/v1/models", TEXTS))[0] == "incomplete"
    refused, why = verdict(("/v1/models",))
    assert refused == "incomplete" and f"HTTP {status}" in why


def test_rows_must_fit_the_context_that_any_server_states(counted, tmp_path):
    def stating(path, body, send):
        return (200, {"data": [{"id": "m", "context_window": 20}]}) if not body else send(path, body)

    (texts := tmp_path / "texts.txt").write_text("one tide " * 20)
    assert only_error(counted(stating, texts=[{"file": str(texts)}])[0]).rule == "row-fits"
