"""The `parity_check` fixture, for parity tests of one's own."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pytest

from parity.cases import Case, Chat, Decode, Encode, Stream
from parity.plugin.collection import settle
from parity.plugin.link import LINK


class ParityFixture:
    """Each method fails the test unless every backend agrees, and returns the reference's answer.

    The model and backends come from `@pytest.mark.parity(model=..., backends=[...])`, or else from
    `--parity-model` and `--parity-backend`.
    """

    def __init__(self, request: pytest.FixtureRequest) -> None:
        marker = request.node.get_closest_marker("parity")
        self._settings = dict(marker.kwargs) if marker else {}
        if marker and len(marker.args) + ("model" in self._settings) > 1:
            pytest.fail(
                "@pytest.mark.parity takes one model. Give each other setting by name.", pytrace=False
            )
        if marker and marker.args:
            self._settings["model"] = marker.args[0]
        self._link = request.config.stash[LINK]

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        return list(self._check(Encode(text, add_special_tokens))["ids"])

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = False) -> str:
        return str(self._check(Decode(list(map(int, ids)), skip_special_tokens))["text"])

    def stream(
        self, prompt: Sequence[int], output: Sequence[int], *, skip_special_tokens: bool = True
    ) -> str:
        case = Stream(list(map(int, prompt)), list(map(int, output)), skip_special_tokens)
        return str(self._check(case)["text"])

    def chat(
        self,
        messages: Sequence[dict[str, Any]],
        *,
        add_generation_prompt: bool = True,
        tools: list[dict[str, Any]] | None = None,
        **template_kwargs: Any,
    ) -> list[int]:
        # As for `apply_chat_template`, these two are arguments, and no variables of the template.
        continues = template_kwargs.pop("continue_final_message", False)
        template = template_kwargs.pop("chat_template", None)
        chat = Chat(
            list(messages), add_generation_prompt, continues, tools, template_kwargs, template=template
        )
        return list(self._check(chat)["ids"])

    def _check(self, case: Case) -> Any:
        __tracebackhide__ = True
        try:
            message = msgspec.json.encode({"case": case, "settings": self._settings}, enc_hook=str)
        except UnicodeError:
            pytest.fail("The input holds a lone surrogate, which no tokenizer can take.", pytrace=False)
        result = self._link.ask("compare", **msgspec.json.decode(message))
        settle(result)
        return result["answer"]
