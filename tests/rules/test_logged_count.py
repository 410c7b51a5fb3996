from dataclasses import replace

from msgspec import structs

from parity.cases import Chat, Encode
from parity.cases.logged import LoggedPrompt, LoggedRequest
from parity.engine.judging import verdicts_on
from parity.inputs.contract import contract_of_chats
from parity.inputs.requests import KIND
from tests.logs import verdicts
from tests.logs.verdicts import inspect, state_of

ASKED = [{"role": "user", "content": "When does the ferry leave?"}]
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tides.", "parameters": {}}}]


def states(model, case, *counts):
    rows = [LoggedRequest([LoggedPrompt(case, count=each)]) for each in counts]
    return list(map(state_of, verdicts_on(model, KIND, rows)))


def test_another_count_differs_and_gets_a_guess(pool, model_folder):
    model, chat = inspect(pool, model_folder("mistral")), Chat(ASKED, tools=TOOLS)
    right, bare = (len(model.side.ask(each).ids) for each in (chat, Chat(ASKED)))
    plain = len(model.side.encode([ASKED[0]["content"]], True)[0])
    assert states(model, chat, right, right + 1, right - 1, bare, plain, right + 9) == [
        *("agreed", "bos-added", "bos-missing", "tools-dropped", "no-template", "count")
    ]


def test_a_dropped_system_prompt_is_guessed(pool, model_folder):
    model, told = inspect(pool, model_folder("smollm2")), [{"role": "system", "content": "Be brief."}, *ASKED]
    assert states(model, Chat(told), len(model.side.ask(Chat(ASKED)).ids)) == ["system-dropped"]


def test_a_count_that_stops_at_a_context_is_a_cut(pool, model_folder):
    model, long = inspect(pool, model_folder("mistral")), [{"role": "user", "content": "tide " * 5000}]
    assert states(model, Chat(long), 2048, 4095, 4096, 3333, 8192) == [*["cut"] * 3, "count", "count"]
    assert states(model, Encode(long[0]["content"], True), 2048) == ["cut"]
    system, answer = {"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "No."}
    newest = len(model.side.ask(Chat([system, *ASKED])).ids)
    assert states(model, Chat([system, *long, answer, *ASKED]), newest) == ["cut"]


def test_logged_ids_do_not_hide_a_count_that_disagrees_with_them(pool, model_folder, tmp_path):
    model = inspect(pool, model_folder("mistral"))
    ids = model.side.ask(Chat(ASKED)).ids
    records = (
        {"messages": ASKED, "prompt_token_ids": ids, "usage": {"prompt_tokens": len(ids) + more}}
        for more in (0, 1)
    )
    log = verdicts.write(tmp_path / "log.jsonl", records)
    assert verdicts.states(model, "requests", log) == ["agreed", "bos-added"]


def test_a_server_need_not_add_bos_to_a_text_that_has_it(pool, model_folder):
    model = inspect(pool, model_folder("mistral"))
    rendered = model.side.ask(Chat(ASKED))
    sent, right = Encode(rendered.text, True), len(rendered.ids)
    assert states(model, sent, right, right + 1) == ["agreed", "bos-added"]
    logged = LoggedRequest([LoggedPrompt(sent, rendered.ids)])
    assert list(map(state_of, verdicts_on(model, KIND, [logged]))) == ["agreed"]
    bare = Encode(rendered.text.removeprefix("<s>"), True)
    assert states(model, bare, right - 1) == ["bos-missing"]


def test_a_log_with_no_date_may_be_of_any_day(pool, model_folder):
    model = inspect(pool, model_folder("smollm3"))
    days = [len(model.side.ask(Chat(ASKED, date=f"2027-{at:02}-05")).ids) for at in range(1, 13)]
    assert set(states(model, Chat(ASKED), *days)) == {"agreed"}
    off = model.side.ask(Chat(ASKED, template_kwargs={"enable_thinking": False}))
    assert states(model, Chat(ASKED), len(off.ids)) == ["thinking"]


def test_a_count_cannot_show_which_system_prompt_a_gateway_added(pool, model_folder):
    model = inspect(pool, model_folder("smollm2"))
    trained = Chat([{"role": "system", "content": "You help at a harbour."}, *ASKED])
    given = replace(model, use=structs.replace(model.use, training=contract_of_chats(model, [trained])))
    added, bare = (len(model.side.ask(each).ids) for each in (trained, Chat(ASKED)))
    assert states(given, Chat(ASKED), added, bare, 3) == ["not compared", "system-missing", "count"]
    assert states(model, Chat(ASKED), added) == states(given, trained, added + 5) == ["count"]
