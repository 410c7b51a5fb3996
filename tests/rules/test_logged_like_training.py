import json
from dataclasses import replace
from functools import cache
from itertools import product

import pytest
from msgspec import structs

from parity.cases import Chat, Encode, TokenPrompt
from parity.cases.contract import BOS, TEMPLATE, Contract
from parity.cases.logged import LoggedPrompt, LoggedRequest
from parity.compare.verdicts import Violation
from parity.engine.judging import is_error, verdicts_on
from parity.inputs.contract import contract_of_chats, contracts_of_rows
from parity.inputs.requests import KIND
from parity.inputs.trained.conventions import conventions_of
from parity.inputs.trained.reading import trained_row
from parity.rules import RULES
from tests.agents import CALLING, SYSTEM
from tests.logs.verdicts import inspect
from tests.servers import stock_templates

ASKED = {"role": "user", "content": "When does the ferry leave?"}
FUNCTION = {"name": "tide", "description": "Tides.", "parameters": {"type": "object", "properties": {}}}


def chat(system=None, tools=None, **arguments):
    messages = [{"role": "system", "content": system}] if system else []
    return Chat([*messages, ASKED], tools=tools, template_kwargs=arguments)


def tools(**more):
    return [{"type": "function", "function": FUNCTION | more}]


@pytest.fixture(scope="module")
def on(_workers, model_folder):
    """Gives a function that returns the keys of a request's violations, with `?` after each warning."""

    @cache
    def load(name):
        model = inspect(_workers, model_folder(name) if isinstance(name, str) else name)

        def keys(sent, *trained, served=None, served_as=None, **options):
            is_contract = trained and isinstance(trained[0], Contract)
            training = trained[0] if is_contract else contract_of_chats(model, trained)
            given = replace(model, use=structs.replace(model.use, training=training, served_as=served_as))
            ids = sent.ids if isinstance(sent, TokenPrompt) else model.side.ask(served or sent).ids
            (row,) = verdicts_on(given, KIND, [LoggedRequest([LoggedPrompt(sent, ids, **options)])])
            rule = RULES["logged-like-training"]
            return [
                each.key + "?" * (not is_error(rule, each)) for each in row if isinstance(each, Violation)
            ]

        keys.ask, keys.model = model.side.ask, conventions_of(model)
        return keys

    return load


def test_a_system_prompt_is_compared_only_as_far_as_training_was_constant(on):
    keys, one, other = on("smollm2"), chat("Be brief."), chat("Be kind.")
    assert keys(chat(), one, one) == keys(chat(), one, other) == ["system-missing"]
    assert keys(other, one, one) == ["system-changed"]
    assert keys(one, chat(), chat()) == ["system-added"]
    assert keys(one, one) == keys(chat("Be bold."), one, other) == keys(other, one, chat()) == []
    assert keys(chat(), one, chat()) == keys(one) == []
    assert keys(chat(), *(chat(f"Pier {at}.") for at in range(100))) == ["system-missing"]
    assert keys(one, *(chat(f"Pier {at}.") for at in range(100))) == []


def test_a_system_prompt_outside_a_fixed_set_is_a_warning(on):
    keys, one, other = on("smollm2"), chat("Classify."), chat("Summarise.")
    assert keys(chat("Help."), *[one, other] * 5) == keys(other, *[one, chat()] * 5) == ["system-unseen?"]
    default = chat("You are a helpful AI assistant named SmolLM, trained by Hugging Face")
    assert keys(one, *[one, other] * 5) == keys(default, *[one, chat()] * 5) == []


def test_tools_that_the_template_does_not_write_are_a_warning(on):
    assert on("smollm2")(chat(tools=tools())) == ["tools-unwritten?"]
    assert on("smollm2")(chat(tools=tools()), forced_tool="tide") == on("smollm3")(chat(tools=tools())) == []


def test_a_later_system_message_is_an_error_if_training_had_none(on):
    trained = chat("Be brief.")
    sent = Chat([trained.messages[0], {"role": "system", "content": "Be kind."}, ASKED])
    assert on("smollm2")(sent, trained) == ["later-system"]
    assert on("smollm2")(sent, trained, sent) == []
    assert on("smollm2")(TokenPrompt(on("smollm2").ask(sent).ids), trained) == ["later-system"]
    assert on("smollm3")(sent, trained) == []  # Its template drops that message.


def test_a_developer_message_is_a_system_prompt_unless_the_template_drops_it(on):
    sent = Chat([{"role": "developer", "content": "Be brief."}, ASKED])
    assert on("tinyllama")(sent, chat("Be brief.")) == ["system-dropped"]
    assert on("tinyllama")(sent, chat()) == on("smollm2")(sent, sent) == []


def test_a_requests_own_template_must_render_as_the_models(on):
    keys = on("smollm2")
    own = structs.replace(chat(), template="{{ messages[0].content }}")
    assert keys(own, chat()) == keys(own) == ["template-replaced"]
    assert keys(structs.replace(chat(), template=keys.ask(chat()).text + "{# #}"), chat()) == []


def test_the_wording_of_a_user_is_never_compared(on):
    other = Chat([{"role": "user", "content": "雪?"}, {"role": "assistant", "content": "No."}, ASKED])
    assert on("smollm2")(other, chat(), chat()) == []


def test_what_the_template_does_not_show_is_no_difference(on):
    keys, default = (
        on("smollm2"),
        chat("You are a helpful AI assistant named SmolLM, trained by Hugging Face"),
    )
    assert keys(default, chat()) == keys(chat(), default) == []
    plain, strict = chat(tools=tools()), chat(tools=tools(strict=True))
    assert keys(strict, plain) == keys(plain, strict) == keys(plain, chat()) == ["tools-unwritten?"]
    assert keys(chat(enable_thinking=False), chat()) == []


def test_the_keys_of_tools(on):
    keys, plain, strict = on("smollm3"), chat(tools=tools()), chat(tools=tools(strict=True))
    assert keys(strict, plain) == keys(strict, plain, chat()) == ["tool-keys-added:strict"]
    assert keys(plain, strict) == ["tool-keys-missing:strict"]
    assert keys(chat(tools=tools(our_secret=1)), plain) == ["tool-keys-added:other"]
    assert keys(plain, chat(tools=[FUNCTION])) == ["tool-keys-added:function"]
    assert keys(chat(tools=[FUNCTION]), plain) == ["tool-keys-missing:function:type"]
    assert keys(plain, plain, strict) == keys(strict, plain, strict) == []
    assert keys(chat(tools=[{"type": "function", "function": {"name": "now"}}]), plain) == []
    assert (keys(plain, chat()), keys(chat(), plain)) == (["tools-added?"], ["tools-missing?"])


def test_an_empty_list_of_tools_counts_where_the_template_announces_tools_for_it(on, copy_of):
    keys, empty = (
        on(copy_of("smollm2").set_template(stock_templates()["llama3_1"].read_text())),
        chat(tools=[]),
    )
    assert keys(empty, chat()) == keys(empty, chat(), chat(tools=tools())) == ["tools-empty?"]
    assert keys(empty, chat(), served=chat()) == on("smollm3")(empty, chat()) == []


def test_template_arguments(on):
    keys, off, thinks = on("smollm3"), chat(enable_thinking=False), chat(enable_thinking=True)
    assert keys(chat(), off) == keys(thinks, off) == keys(off, chat()) == ["argument:enable_thinking"]
    assert keys(off, off) == keys(chat(), thinks) == keys(thinks, chat()) == keys(off, off, chat()) == []
    assert keys(chat("/no_think"), off) == keys(chat(unread=1), chat()) == []
    varied = (chat(xml_tools=[{"name": name}]) for name in "ab")
    assert keys(chat(xml_tools=[{"name": "c"}]), *varied) == []


def test_a_server_may_supply_what_training_had(on):
    keys, off, guided = on("smollm3"), chat(enable_thinking=False), chat("Be brief.")
    assert keys(chat(), off, served=off) == keys(chat(), guided, served=guided) == []
    plain = chat(tools=tools())
    assert keys(chat(tools=tools(strict=True)), plain, served=plain) == []
    assert keys(chat(), chat(), served=off) == [""]


def test_a_prompt_that_the_client_rendered_is_read_as_its_chat(on):
    keys, off, guided = on("smollm3"), chat(enable_thinking=False), chat("Be brief.")

    def sent(case):
        return TokenPrompt(keys.ask(case).ids)

    assert keys(sent(off), off) == keys(sent(guided), guided) == keys(sent(chat())) == []
    assert keys(sent(chat()), off) == keys(sent(off), chat()) == ["argument:enable_thinking"]
    assert keys(sent(chat()), guided) == ["system-missing"]
    assert keys(sent(chat(tools=tools(strict=True))), chat(tools=tools())) == ["tool-keys-added:strict"]
    assert keys(sent(chat(tools=tools())), chat(tools=tools())) == []


@pytest.mark.parametrize("name", ["smollm2", "smollm3", "mistral", "tinyllama"])
def test_a_client_that_renders_as_the_template_does_is_right(on, name):
    keys, answer = on(name), {"role": "assistant", "content": "At noon."}
    for case in (chat(), chat("Be brief."), Chat([ASKED, answer, ASKED])):
        rendered = keys.ask(case)
        assert keys(TokenPrompt(rendered.ids), case) == keys(TokenPrompt(rendered.ids)) == []
        assert keys(Encode(rendered.text), case) == keys(Encode(rendered.text + "At"), case) == []


def test_a_client_that_renders_otherwise_is_not(on):
    keys = on("smollm2")
    text, ids = keys.ask(chat()).text, keys.ask(chat()).ids
    assert keys(Encode(text.replace("<|im_end|>\n", "<|im_end|>"))) == ["misrendered"]
    assert keys(Encode(text[text.index("<|im_start|>user") :])) == ["misrendered"]
    in_pieces = [*keys.ask(Encode(text[:30])).ids, *keys.ask(Encode(text[30:])).ids]
    assert in_pieces != ids and keys(TokenPrompt(in_pieces)) == ["retokenized"]
    assert keys(TokenPrompt([*ids, 4_000_000])) == ["foreign"]


def test_bos(on):
    keys, plain = on("mistral"), Contract.of({TEMPLATE: [], BOS: ["1"]})
    rendered = keys.ask(chat())
    assert keys(TokenPrompt(rendered.ids[1:])) == keys(Encode("Ebb"), plain) == ["bos-missing"]
    assert keys(Encode(rendered.text, True)) == ["bos-added"]
    assert keys(Encode("Ebb", True), Contract.of({TEMPLATE: [], BOS: ["0"]})) == ["bos-added"]
    assert keys(Encode("Ebb", True), plain) == keys(Encode("Ebb", True, truncate=1), plain) == []


def test_the_template(on):
    keys, bare, plain = on("smollm2"), Encode("User: Ebb?\nAssistant:"), Contract.of({TEMPLATE: []})
    assert keys(bare, chat()) == ["template-missing"]
    assert keys(chat(), plain) == ["template-added"]
    assert (keys(bare), keys(bare, served_as="chat")) == (["template-unused?"], ["template-unused"])
    assert keys(bare, plain) == keys(bare, served_as="completions") == []
    assert keys(bare, plain + Contract.of({TEMPLATE: ["yes"]})) == []


def test_a_switch_in_the_system_prompt_counts_as_the_argument(on):
    keys, off = on("smollm3"), chat("Be brief.", enable_thinking=False)
    for system in ("/no_think Be brief.", "Be brief.\n/no_think"):
        switched = chat(system)
        assert keys(switched, switched) == []
        # The template leaves the space after a switch in the prompt.
        assert keys(switched, off) == ["system-spaced"] * system.startswith("/")
        assert keys(chat(system.replace("/no_think", "")), switched) == ["argument:enable_thinking"]
        assert keys(chat("Be kind. /no_think"), switched) == ["system-changed"]
    for trained in (switched, chat("/no_think"), chat("/system_override Be brief.")):
        assert keys(TokenPrompt(keys.ask(trained).ids), trained) == []
    assert keys(off, switched) == keys(chat("Be brief."), switched, served=off) == []
    assert keys(chat("Hi. /no_think"), chat("Be brief."), chat("Be kind.")) == ["argument:enable_thinking"]


def test_a_prompt_may_end_in_the_empty_think_block_that_trained_answers_had(on, copy_of):
    keys = on(copy_of("smollm2").set_template(stock_templates()["qwen3"].read_text()))
    off, reasoned = chat(enable_thinking=False), {"role": "assistant", "content": "<think>Hm.</think>Noon."}
    assert keys(off, chat()) == []
    assert keys(off, Chat([ASKED, reasoned])) == keys(chat(), off) == ["argument:enable_thinking"]


MODELS = ["smollm2", "smollm3", "mistral", "tinyllama"]
ANSWER, UNASKED = {"role": "assistant", "content": "At noon."}, ["generation-prompt-missing"]


@pytest.mark.parametrize("name", MODELS)
def test_a_prompt_must_ask_for_an_answer(on, name):
    keys = on(name)
    for history in ([], [ASKED, ANSWER]):
        unasked, finished = (Chat([*history, ASKED, *more], False) for more in ([], [ANSWER]))
        open_question, prefill = (Chat(each.messages, False, True) for each in (unasked, finished))
        for case, expected in (
            (unasked, [] if name == "mistral" else UNASKED),  # Its question ends in the generation prompt.
            (finished, UNASKED),
            (open_question, UNASKED),
            (prefill, []),
        ):
            for sent in (case, TokenPrompt(keys.ask(case).ids)):
                assert keys(sent, chat()) == keys(sent) == expected, case
                assert keys(sent, chat(), is_scored=True) == []


def test_a_client_must_write_the_whole_generation_prompt(on):
    keys = on("smollm3")
    for case in (Chat([ASKED, ANSWER, ASKED]), chat(tools=tools())):
        text = keys.ask(case).text
        assert keys(Encode(text), case) == []
        for lost in ("\n", "<|im_start|>assistant\n"):
            assert keys(Encode(text.removesuffix(lost)), case) == UNASKED


@pytest.mark.parametrize("name", MODELS)
def test_a_client_may_not_add_white_space_to_the_generation_prompt(on, name):
    keys = on(name)
    text = keys.ask(chat()).text
    for added in (" ", "\n", "\n    "):
        assert keys(Encode(text + added)) == ["generation-prompt-padded"]
        assert keys(Encode(text + added), is_scored=True) == keys(Encode(f"{text}Times:{added}")) == []


def test_a_generation_prompt_that_opens_the_reasoning_must_be_whole(on, copy_of):
    folder = copy_of("smollm2").set_template(stock_templates()["deepseek_r1_distill"].read_text())
    keys = on(folder.add_token("<\uff5cUser\uff5c>").add_token("<\uff5cAssistant\uff5c>"))
    text = keys.ask(chat()).text
    assert keys(Encode(text)) == keys(Encode(text.removesuffix("<think>\n"))) == []
    assert keys(Encode(text.rstrip())) == UNASKED


def test_a_client_may_not_render_each_turn_as_a_chat_of_its_own(on, copy_of):
    keys = on(glm(copy_of, "glm4moe"))
    assert keys(Encode(keys.ask(Chat([ASKED, ANSWER, ASKED])).text)) == []
    assert keys(Encode(keys.ask(Chat([ASKED, ANSWER], False)).text + keys.ask(chat()).text)) == ["misjoined"]


def test_a_later_system_message_may_be_moved_to_the_start_by_the_template(on, copy_of):
    folder = copy_of("smollm2").set_template(stock_templates()["deepseek_r1_distill"].read_text())
    keys = on(folder.add_token("<\uff5cUser\uff5c>").add_token("<\uff5cAssistant\uff5c>"))
    later = Chat([ASKED, ANSWER, SYSTEM, ASKED])
    assert keys(Encode(keys.ask(later).text), later) == []
    assert keys(Encode(keys.ask(later).text), chat()) == ["system-added"]


def test_a_system_prompt_inside_a_trimmed_question_may_start_with_white_space(on, copy_of):
    folder = copy_of("smollm2").set_template(stock_templates()["gemma3"].read_text())
    folder.add_token("<start_of_turn>", special=True).add_token("<end_of_turn>", special=True)
    keys = on(folder.set(eos_token="<end_of_turn>", bos_token="<|endoftext|>"))
    for case in (chat("\nBe brief.\n"), Chat([*chat("\n  One.\n\n  Two.").messages, ANSWER, ASKED])):
        assert keys(TokenPrompt(keys.ask(case).ids), case) == []
    assert keys(Encode(keys.ask(chat()).text.replace("When", " When"))) == ["misrendered"]


def test_an_empty_system_prompt_is_needed_only_where_the_template_writes_it(on):
    trained = Chat([{"role": "system", "content": ""}, ASKED])
    keys = on("smollm3")
    assert keys(chat(), trained) == keys(TokenPrompt(keys.ask(trained).ids), trained) == []
    assert on("smollm2")(chat(), trained) == ["system-missing"]


def test_a_prefill_that_is_sent_as_a_finished_answer_is_a_warning(on):
    keys, sent = on("smollm2"), Chat([ASKED, ANSWER])
    assert keys(sent, Chat([ASKED, ANSWER], False)) == ["two-answers?"]
    assert keys(sent, Chat([ASKED, ANSWER, ANSWER], False)) == keys(sent, chat(), is_scored=True) == []


@pytest.mark.parametrize("spaced", ["Be brief.\n", "Be brief. ", "\nBe brief."])
def test_white_space_around_the_system_prompt_counts_where_the_template_keeps_it(on, spaced):
    keys, plain, other = on("smollm2"), chat("Be brief."), chat(spaced)
    for sent, trained in ((plain, other), (other, plain)):
        for form in (sent, TokenPrompt(keys.ask(sent).ids)):
            assert keys(form, trained) == ["system-spaced"]
            assert keys(form, sent) == keys(form, trained, sent) == keys(form, trained, chat("Hi.")) == []
        assert on("smollm3")(sent, trained) == ["system-spaced"] * spaced[0].isspace()  # It trims the end.


def test_the_default_system_prompt_with_other_white_space_is_not_the_default(on):
    trained = chat("You are a helpful AI assistant named SmolLM, trained by Hugging Face\n")
    assert on("smollm2")(chat(), trained) == ["system-missing"]


@pytest.mark.parametrize("template", ["qwen3", "qwen2_5", "llama3_1", None])
def test_a_rendered_prompt_with_tools_shows_its_system_prompt_and_its_thinking(on, copy_of, template):
    text = template and stock_templates()[template].read_text()
    keys = on(
        copy_of("smollm2").set_template(text).add_token("<|eot_id|>", special=True) if text else "smollm3"
    )

    def of(sent, trained):
        return keys(TokenPrompt(keys.ask(sent).ids), trained)

    bare, brief, kind = (chat(each, tools()) for each in (None, "Be brief.", "Be kind."))
    assert of(bare, bare) == of(brief, brief) == []
    assert (of(bare, brief), of(kind, brief)) == (["system-missing"], ["system-changed"])
    assert of(brief, bare) == ["system-added"]
    assert (of(bare, chat()), of(chat(), bare)) == (["tools-added?"], ["tools-missing?"])
    if template in ("qwen3", None):
        off = chat(None, tools(), enable_thinking=False)
        assert of(off, off) == [] and of(bare, off) == ["argument:enable_thinking"]


def glm(copy_of, template):
    folder = copy_of("smollm2").set_template(stock_templates()[template].read_text())
    for token in ("[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>"):
        folder.add_token(token, special=True)
    return folder.set(eos_token="<|user|>")


def ids_alone(keys, *prompts):
    """Returns the contract of trained rows that have no messages beside their IDs."""
    answer = [*keys.ask(Encode("At noon.")).ids, keys.model.inspected.facts.role_id("eos")]
    rows = [trained_row({"input_ids": keys.ask(each).ids + answer}) for each in prompts]
    return Contract.joined(contracts_of_rows(keys.model.inspected, rows))


@pytest.mark.parametrize("name", ["glm4moe", "mistral"])
def test_a_system_prompt_after_the_tools_of_a_rendered_prompt_is_compared(on, copy_of, name):
    keys = on(name if name == "mistral" else glm(copy_of, name))

    def of(sent, trained):
        return keys(TokenPrompt(keys.ask(sent).ids), trained)

    bare, brief, kind = (chat(each, tools()) for each in (None, "Be brief.", "Be kind."))
    assert of(bare, bare) == of(brief, brief) == [] and of(bare, brief) == ["system-missing"]
    assert of(kind, brief) == ["system-missing" if name == "mistral" else "system-changed"]
    for later, offered in product(([ANSWER, ASKED], [CALLED, RESULT]), (tools(), None)):
        case = Chat([*brief.messages, *later], tools=offered)
        assert of(case, case) == []
    if name != "mistral":
        greeting = Chat([brief.messages[0], ANSWER, ASKED], tools=tools())
        assert of(brief, bare) == ["system-added"] and of(greeting, greeting) == []


def test_rows_with_ids_alone_may_hold_a_system_prompt_in_their_question(on):
    keys, brief, kind = on("mistral"), chat("Be brief.\n\nSay why."), chat("Be kind.")
    for trained in ([brief], [brief, chat()], [Chat([*brief.messages, ANSWER, ASKED])], [kind, chat("Hi.")]):
        assert keys(brief, ids_alone(keys, *trained)) == []
    assert keys(kind, ids_alone(keys, brief)) == keys(kind, ids_alone(keys, chat())) == ["system-added?"]


def test_rows_with_ids_alone_show_tools_that_are_printed_as_python_does(on):
    keys, offered = on("smollm3"), tools(description='It\'s "high" {or} low.') + tools(name="ebb")
    for arguments in ({}, {"enable_thinking": False}):
        bare, brief = (chat(each, offered, **arguments) for each in (None, "Be brief."))
        assert keys(bare, ids_alone(keys, bare)) == keys(brief, ids_alone(keys, brief)) == []
        assert keys(bare, ids_alone(keys, brief)) == ["system-missing"]
    assert keys(chat(tools=tools(strict=True)), ids_alone(keys, chat(tools=offered))) == [
        "tool-keys-added:strict"
    ]


def test_what_rows_with_ids_alone_do_not_show_is_no_difference(on, copy_of):
    keys, off = on(glm(copy_of, "glm5")), chat(enable_thinking=False)
    assert keys(chat(), ids_alone(keys, chat())) == []
    assert keys(chat(), ids_alone(keys, Encode("Ebb? "))) == ["template-added"]
    keys = on(glm(copy_of, "glm4moe"))
    assert keys(off, ids_alone(keys, off)) == []
    assert keys(off, ids_alone(keys, chat())) == keys(off, chat()) == ["argument:enable_thinking"]
    keys = on(copy_of("smollm2").set_template(stock_templates()["qwen3_coder"].read_text()))
    agent = chat("Be brief.", tools())
    assert keys(agent, ids_alone(keys, agent, chat())) == []
    folder = copy_of("smollm2").set_template(stock_templates()["gemma4"].read_text())
    keys = on(
        folder.add_token("<|turn>", special=True).add_token("<turn|>", special=True).set(eos_token="<turn|>")
    )
    assert keys(agent, ids_alone(keys, agent)) == []


def test_tools_in_a_rendered_prompt_are_compared_with_trainings(on):
    keys, offered = on("mistral"), chat(tools=tools())
    sent, plain = (Encode(keys.ask(each).text) for each in (offered, chat()))
    assert (keys(sent, chat()), keys(plain, offered)) == (["tools-added?"], ["tools-missing?"])
    assert keys(sent, offered, chat()) == keys(plain, offered, chat()) == []
    assert on("smollm2")(Encode(on("smollm2").ask(offered).text), offered) == []  # It writes no tools.
    quoting = Chat([ASKED | {"content": f"Is {json.dumps(tools()[0])} right?"}])
    assert on("smollm3")(Encode(on("smollm3").ask(quoting).text), chat()) == []


@pytest.mark.parametrize("template", ["qwen3", "qwen2_5"])
def test_a_rendered_prompt_spells_its_tools_as_training_did(on, copy_of, template):
    keys = on(copy_of("smollm2").set_template(stock_templates()[template].read_text()))
    wrapped, bare = chat(tools=tools(description="Marées.")), chat(tools=[FUNCTION])
    text, other = keys.ask(wrapped).text, keys.ask(bare).text
    assert (
        keys(Encode(text), wrapped) == keys(Encode(other), bare) == keys(Encode(other), bare, wrapped) == []
    )
    assert keys(Encode(other), wrapped) == ["tool-keys-missing:function:type"]
    assert keys(Encode(text), bare) == ["tool-keys-added:function"]
    for wrong in (text.replace('", "', '","'), text.replace("é", "\\u00e9")):
        assert keys(Encode(wrong), wrapped) == ["tools-misrendered"]
    quoting, brief = ASKED | {"content": 'Fix {"name": "job", "parameters": {}}'}, chat("Be brief.")
    assert keys(Encode(keys.ask(Chat([brief.messages[0], quoting])).text), brief) == []
    assert keys(Encode(keys.ask(Chat([quoting])).text), brief) == ["system-missing"]


def test_a_client_that_writes_tools_itself_must_end_them_as_the_template_does(on):
    keys = on("smollm3")
    right = keys.ask(chat(tools=tools())).text
    assert keys(Encode(right)) == [] and keys(Encode(right.replace("</tools>\n", "</tools>"))) == [
        "tools-misrendered"
    ]


def test_a_rendered_prompt_may_not_switch_off_the_reasoning_that_training_always_had(on, copy_of):
    keys = on(copy_of("smollm2").set_template(stock_templates()["qwen3"].read_text()))
    trained = Chat([ASKED, ANSWER | {"content": "<think>Hm.</think>Noon."}], False)
    sent = TokenPrompt(keys.ask(chat(enable_thinking=False)).ids)
    assert keys(sent, trained) == ["argument:enable_thinking"] and keys(sent, chat()) == []


def test_an_option_that_changes_no_id_hides_nothing_and_a_cut_is_a_warning(on):
    keys, sent = on("smollm3"), chat(tools=tools(our_secret=1))
    for options in ({"truncate": 9999}, {"add_special_tokens": True}):
        assert keys(sent, chat(tools=tools()), **options) == ["tool-keys-added:other"]
    cut = Encode(keys.ask(chat()).text, truncate=9)
    assert keys(chat(), chat(), served=cut, truncate=9) == keys(chat(), served=cut, truncate=9) == ["cut?"]


def test_a_system_prompt_is_found_in_a_rendered_question(on):
    keys, brief = on("mistral"), chat("Be brief.\n\nSay why.")
    later = Chat([*brief.messages, ANSWER, ASKED])
    for sent, expected in (
        (brief, []),
        (later, []),
        (Chat([*brief.messages, ANSWER | {"content": "It is [INST] here."}, ASKED]), []),
        (chat(), ["system-missing"]),
        (chat("Hi."), ["system-missing"]),
    ):
        assert keys(TokenPrompt(keys.ask(sent).ids), brief) == expected


@pytest.mark.parametrize("name", ["laguna_v2", "laguna_v4", "olmo3_think", "nemotron_3_nano", "gemma4"])
def test_a_client_that_renders_an_unusual_template_correctly_passes(on, copy_of, name):
    folder = copy_of("tiny").set_template(stock_templates()[name].read_text())
    keys = on(folder.add_token("<|im_start|>", special=True).add_token("<|im_end|>", special=True))
    for messages in ([ASKED], [SYSTEM, *CALLING[:3]]):
        for thinks in (True, False):
            for offered in (None, tools()):
                case = Chat(messages, tools=offered, template_kwargs={"enable_thinking": thinks})
                assert keys(TokenPrompt(keys.ask(case).ids), case) == []


def test_a_client_that_sends_a_rendered_chat_as_a_message(on):
    keys = on("smollm2")
    assert keys(Chat([ASKED | {"content": keys.ask(chat()).text}])) == ["templated-twice?"]


@pytest.mark.parametrize("name", MODELS)
def test_a_client_must_end_earlier_answers_as_the_template_does(on, name):
    keys, stop = on(name), "<|im_end|>" if name.startswith("smol") else "</s>"
    text = keys.ask(Chat([ASKED, ANSWER, ASKED, ANSWER, ASKED])).text
    for ending in ("", stop * 2, stop + "\n"):
        assert keys(Encode(text.replace("noon." + stop, "noon." + ending))) == ["misjoined"]
    quoting = ASKED | {"content": "Is it <|user|>, [INST] or <|im_start|>user?"}
    for messages in ([ANSWER, quoting], [ANSWER | {"content": "Noon.\n"}, ASKED]):
        assert keys(Encode(keys.ask(Chat([ASKED, *messages])).text)) == []


@pytest.mark.parametrize(
    ("name", "stop"), [("smollm2", "<|im_end|>"), ("smollm3", "<|im_end|>"), ("tinyllama", "</s>")]
)
def test_a_client_must_frame_later_questions_as_the_template_does(on, name, stop):
    keys, later = on(name), ASKED | {"content": "And back?"}
    for messages in ([ASKED, ANSWER, later], [ASKED, ANSWER, later, ANSWER, ASKED]):
        text = keys.ask(Chat(messages)).text
        for ending in ("", "\n", stop, f"{stop}{stop}\n"):
            assert keys(Encode(text.replace(f"back?{stop}\n", "back?" + ending))) == ["question-misjoined"]
        before, _, after = text.rpartition("user")
        # Only SmolLM2's template writes whatever role it is given.
        renamed, unknown = ("header-renamed", "header-unknown?") if name == "smollm2" else ["misjoined"] * 2
        assert keys(Encode(f"{before}human{after}")) == [renamed]
        assert keys(TokenPrompt(keys.ask(Encode(f"{before}human{after}")).ids), chat()) == [renamed]
        assert keys(Encode(f"{before}narrator{after}")) == [unknown]
    quoting = ASKED | {"content": "Is it <|assistant|>, <|im_start|>assistant or <|im_start|>human\n?"}
    assert keys(Encode(keys.ask(Chat([ASKED, ANSWER, quoting])).text)) == []


def test_a_later_header_is_written_once_and_whole(on):
    keys, header = on("smollm2"), "<|im_start|>assistant\n"
    whole = keys.ask(Chat([ASKED, ANSWER, ASKED]))
    before, _, after = whole.text.rpartition("<|im_start|>user\n")
    for written in ("", "user\n", "User: ", "<|im_start|>user "):
        assert keys(Encode(before + written + after)) == ["misjoined"]
    assert keys(Encode(whole.text.replace(header, "", 1))) == ["question-misjoined"]
    for text in (whole.text, keys.ask(chat()).text):
        assert keys(Encode(text + header)) == ["header-repeated"]
    pieces = [token for each in ("<|im_", "start|>assistant\n") for token in keys.ask(Encode(each)).ids]
    asked = keys.ask(Encode(whole.text.removesuffix(header))).ids
    answered = keys.ask(Encode(whole.text[: whole.text.index("noon.") + 5])).ids
    rest = [token for each in whole.text.partition("noon.")[2] for token in keys.ask(Encode(each)).ids]
    assert keys(TokenPrompt(asked + pieces)) == keys(TokenPrompt(answered + rest)) == ["retokenized"]


RESULT = {"role": "tool", "content": "<name>High</name>", "tool_call_id": "abcdefghi"}
CALLED = CALLING[1] | {"tool_calls": [CALLING[1]["tool_calls"][0] | {"id": "abcdefghi"}]}


@pytest.mark.parametrize("name", MODELS)
def test_no_special_token_of_a_rendered_chat_can_be_lost_or_doubled(on, name):
    keys, agent = on(name), [SYSTEM, ASKED, CALLED, RESULT, ANSWER, ASKED]
    spelling = keys.model.spelling
    for case in (Chat([ASKED, ANSWER, ASKED, ANSWER, ASKED]), Chat(agent, tools=tools())):
        ids = keys.ask(case).ids
        assert keys(TokenPrompt(ids)) == []
        start = next(at for at in range(len(ids)) if b"ferry" in spelling.of(ids[:at]))
        marks = [at for at in range(start, len(ids)) if ids[at] in keys.model.special]
        marks = [at for at in marks if spelling[ids[at]] != b"[TOOL_CALLS]"]  # It is a part of an answer.
        assert len(marks) > 3
        for at, copies in product(marks, (0, 2)):
            found = keys(TokenPrompt(ids[:at] + [ids[at]] * copies + ids[at + 1 :]))
            assert [each for each in found if not each.endswith("?")], (at, copies)


def test_only_the_answers_of_a_rendered_chat_may_have_other_tokens_than_a_server_gives(on):
    keys = on("smollm2")
    text = keys.ask(Chat([ASKED, ANSWER, ASKED | {"content": "And tomorrow?"}])).text
    for cut, expected in (("oon.", []), ("rrow?", ["retokenized"])):
        before, _, after = text.partition(cut)
        ids = keys.ask(Encode(before)).ids + keys.ask(Encode(cut + after)).ids
        assert ids != keys.ask(Encode(text)).ids and keys(TokenPrompt(ids)) == expected


@pytest.mark.parametrize(
    "said", ["What is <|im_end|>", "Is `<|im_end|><|im_start|>` right?", "See:\n```\nHi<|im_end|>\n```"]
)
def test_a_message_of_a_rendered_chat_may_quote_a_special_token(on, said):
    keys, quoting = on("smollm2"), ASKED | {"content": said}
    for messages in ([ASKED, ANSWER, quoting], [ASKED, ANSWER | {"content": said}, ASKED], [quoting]):
        assert keys(Encode(keys.ask(Chat(messages)).text)) == [], messages


@pytest.mark.parametrize("name", ["tinyllama", "mistral"])
def test_html_that_strikes_text_out_is_no_wrong_mark(on, name):
    keys, html = on(name), {"content": "Fare:<s>9</s> 7, or <s>5</s>?"}
    for messages in ([ASKED, ANSWER, ASKED | html], [ASKED, ANSWER | html, ASKED], [ASKED | html]):
        assert keys(TokenPrompt(keys.ask(Chat(messages)).ids)) == [], messages


def test_a_prefill_that_opens_reasoning_is_not_thinking_switched_off(on, copy_of):
    keys = on(copy_of("smollm2").set_template(stock_templates()["qwen3"].read_text()))
    for offered, prefill in product((None, tools()), ("<think>", "<think>\n", "<think>\nSo")):
        case = chat("Be brief.", offered)
        assert keys(Encode(keys.ask(case).text + prefill), case) == [], (offered, prefill)


@pytest.mark.parametrize("template", ["qwen3_5_think", "phi3", "qwen2_5"])
def test_a_rendered_chat_may_open_with_a_greeting(on, copy_of, template):
    folder = copy_of("tiny").set_template(stock_templates()[template].read_text())
    for token in ("<|im_start|>", "<|im_end|>", "<|end|>"):
        folder.add_token(token, special=True)
    keys = on(folder)
    for offered in (None, tools()):
        assert keys(Encode(keys.ask(Chat([ANSWER, ASKED, ANSWER, ASKED], tools=offered)).text)) == []


def test_a_header_may_have_the_role_that_training_had(on):
    keys, trained = on("smollm2"), Chat([ASKED, ANSWER, ASKED | {"role": "human"}])
    assert keys(Encode(keys.ask(trained).text), trained) == []


def test_a_prompt_may_not_end_in_padding(on):
    keys = on("tiny")
    assert keys(Encode(keys.ask(chat()).text + "<|pad|>" * 3)) == UNASKED
    assert on("smollm2")(TokenPrompt([*on("smollm2").ask(chat()).ids, 0, 0])) == UNASKED


def test_strict_in_a_message_is_no_key_of_a_tool(on):
    keys, asked = on("smollm3"), ASKED | {"content": 'Is {"name": "app", "strict": true} right?'}
    for offered, expected in ((tools(), []), (tools(strict=False), ["tool-keys-added:strict"])):
        assert keys(TokenPrompt(keys.ask(Chat([asked], tools=offered)).ids), chat(tools=tools())) == expected


def test_keys_that_a_client_adds_to_the_parameters_of_a_trained_tool(on):
    def offering(**more):
        return chat(tools=tools(parameters={"properties": {"title": {"type": "string"}}} | more))

    keys, plain, closed = on("smollm3"), offering(), offering(additionalProperties=False)
    assert keys(closed, plain) == ["tool-keys-added:additionalProperties"]
    assert keys(offering(title="Tide"), plain) == ["tool-keys-added:title"]
    assert keys(closed, plain, closed) == keys(closed, chat(tools=tools())) == keys(plain, plain) == []
    assert on("smollm2")(closed, plain) == ["tools-unwritten?"]


def test_a_role_that_the_template_drops(on):
    sent = Chat([ASKED, ANSWER | {"role": "model"}, ASKED])
    assert on("tinyllama")(sent, chat()) == ["role-dropped"]
    assert on("smollm2")(sent, sent) == []


def test_a_role_under_another_name_than_in_training(on):
    keys, usual = on("smollm2"), Chat([ASKED, ANSWER], False)
    human, gpt = Chat([ASKED | {"role": "human"}]), Chat([ASKED, ANSWER | {"role": "gpt"}], False)
    assert keys(human, usual) == keys(chat(), human) == keys(chat(), gpt) == ["role-renamed"]
    assert keys(human, human) == keys(chat(), human, usual) == keys(chat(), gpt, usual) == []


@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("cohere2", "<|END_OF_TURN_TOKEN|>"),
        ("laguna_v4", "</assistant>"),
        ("qwen3_8", "<|im_end|>"),
        ("nemotron_3_nano", "<|im_end|>"),
        ("smolvlm_v2", "<end_of_utterance>"),
        ("glm4_7", "<|user|>"),
        ("glm4moe", "<|user|>"),
    ],
)
def test_the_end_of_the_only_earlier_answer_in_an_unusual_template(on, copy_of, name, stop):
    folder = copy_of("smollm2").set_template(stock_templates()[name].read_text()).set(eos_token=stop)
    for token in sorted({stop, "<|END_RESPONSE|>", "<|assistant|>"} - {"<|im_end|>"}):
        folder.add_token(token, special=True)
    keys = on(folder)
    for answer in (ANSWER, ANSWER | {"reasoning_content": "Hm."}):
        text = keys.ask(Chat([ASKED, answer, ASKED])).text
        at = text.index(stop, text.index("noon."))
        assert keys(Encode(text)) == []
        assert keys(Encode(text[:at] + stop + text[at:])) == ["misjoined"]
        # Without it, GLM's prompt is that of a chat with two answers in a row.
        lost = "two-answers?" if stop == "<|user|>" else "misjoined"
        assert keys(Encode(text[:at] + text[at + len(stop) :]), chat()) == [lost]
