import random

from parity.cases import Chat
from parity.cases.contract import ARGUMENT, CALLS, MOST_VALUES, SYSTEM, TOOL_KEYS, TOOLS, Contract
from parity.inputs.contract import traits_of_chat
from tests import agents


def of_chat(messages=agents.PLAIN, tools=None, **arguments):
    return Contract.of(
        traits_of_chat(Chat(messages, tools=tools, template_kwargs=arguments), agents.TEMPLATE)
    )


def test_it_tells_always_from_sometimes_and_never():
    contract = of_chat(effort="high") + of_chat(
        agents.CALLING, agents.TOOLS, effort="high", enable_thinking=True
    )
    assert contract.arguments == {"effort": "high"}
    assert (
        contract.had(ARGUMENT + "enable_thinking")
        == contract.had(TOOLS)
        == contract.had(CALLS)
        == "sometimes"
    )
    assert contract.had(SYSTEM) == contract.had(TOOL_KEYS, "function.strict") == "never"
    assert contract.had(TOOL_KEYS, "function.name") == "always"
    assert Contract().had(SYSTEM) == "unknown"


def test_only_the_templates_own_tags_in_an_answer_are_a_call():
    def had(role, text):
        return of_chat([{"role": role, "content": text}], agents.TOOLS).had(CALLS)

    assert had("assistant", "<tool_call>{}</tool_call>") == "always"
    assert had("assistant", "[TOOL_CALLS] []") == had("user", "<tool_call>{}</tool_call>") == "never"


def test_it_holds_no_text():
    tools = [{"type": "function", "function": {"name": "canary", "canary_key": "canary"}}]
    contract = of_chat([{"role": "system", "content": "canary"}], tools, persona="canary", canary=True)
    assert "canary" not in repr(contract) and contract.constant(SYSTEM) and not contract.arguments


def test_the_sum_is_bounded_and_the_same_however_it_is_grouped():
    rng = random.Random(0)
    parts = [Contract.of({SYSTEM: [str(rng.randrange(200))]}, length) for length in range(500)]
    whole = Contract.joined(parts)
    rng.shuffle(parts)
    assert whole == sum((Contract.joined(parts[at : at + 70]) for at in range(0, 500, 70)), Contract())
    assert len(whole.values_of(SYSTEM)) == MOST_VALUES and whole.longest == 499
    assert (whole.had(SYSTEM), whole.had(SYSTEM, "99")) == ("always", "unknown")
