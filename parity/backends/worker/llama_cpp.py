"""llama.cpp's server: one that is running, or the user's `llama-server` started for a GGUF file."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from .adapter import BadUsage, Json, Rendered, Unavailable
from .child_server import ChildServer, DidNotStart
from .gguf_file import Header, NotGgufError, read_header, write_stand_in
from .http_client import Client, Refusal
from .http_server import HttpServer, NoRouteToIds, token_ids
from .wire_form import chat_body

PROGRAM_VARIABLE = "PARITY_LLAMA_SERVER"
_ANSWERED = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Ebb"}]
_WITH_TOOL = {
    "messages": _ANSWERED[:1],
    "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": {}}}],
}
_STOPS_UNASKED = (
    "its stop tokens were not compared, since it tells them only when it generates. Add --generate"
)
_NOTES = {
    "continued": "it continues a last assistant message, so a chat that ends in one was compared up to that "
    "answer. To compare it whole, start the server with --no-prefill-assistant",
    "closed": "chats that continue a last assistant message were not compared",
}


class LlamaCpp(HttpServer):
    operations = ("encode", "chat", "decode")
    independent = True

    def __init__(self, model: Json, client: Client) -> None:
        super().__init__(model, client)
        hello = {"text": "Hello", "add_special_tokens": False}
        if not self._offers("/tokenize", lambda: token_ids(self.encode(hello))):
            raise NoRouteToIds(
                "it is llama.cpp, and its /tokenize gives no IDs. Name the server's own address"
            )
        self._properties = client.optional("/props")
        self.traits = {
            "program": "llama.cpp",
            "has_own_tokenizer": True,
            "may_be_rust_front_end": False,
            "final_answer": "continued" if self._continues_answers() else "closed",
            "ignores_template": self._ignores_template(),
        }
        self._stop_ids: list[int] | None = None
        self._may_generate = bool(model["generate"])
        if self._may_generate:
            self._offers("stop tokens", self._ask_for_stop_ids)

    def _ignores_template(self) -> bool:
        """Only its refusal of tools tells that it runs with --no-jinja."""
        try:
            self._prompt(_WITH_TOOL)
        except Refusal as refusal:
            return "--jinja" in str(refusal)
        return False

    def _ask_for_stop_ids(self) -> None:
        """It adds to a file's stop tokens by their names. `ignore_eos` bans them all, and lists them."""
        body = {"prompt": "Hello", "n_predict": 1, "temperature": 0, "ignore_eos": True}
        reply = self._post("/completion", body)
        banned = (each for each in reply["generation_settings"]["logit_bias"] if each["bias"] is None)
        self._stop_ids = token_ids(sorted({each["token"] for each in banned}))

    def _continues_answers(self) -> bool:
        """A server that continues an answer takes no notice of `add_generation_prompt` there."""
        try:
            return self._prompt({"messages": _ANSWERED, "add_generation_prompt": True}).endswith("Ebb")
        except Refusal as refusal:
            return "prefill" in str(refusal).lower()  # It refuses that while a model thinks.

    def details(self) -> Json:
        build = self._properties.get("build_info")
        return {
            **super().details(),
            "versions": {"llama.cpp": str(build)} if build else {},
            "notes": [_NOTES[str(self.traits["final_answer"])], *[_STOPS_UNASKED] * (not self._may_generate)],
            "stop_ids": self._stop_ids,
        }

    def encode(self, case: Json) -> Any:
        body = {"content": case["text"], "add_special": case["add_special_tokens"]}
        return self._post("/tokenize", body)["tokens"]

    def _prompt(self, body: Json) -> str:
        return str(self._post("/apply-template", body)["prompt"])

    def chat(self, case: Json) -> Rendered:
        """Its chat route renders as /apply-template does, and encodes that with special tokens added."""
        prompt = self._prompt(chat_body(case))
        return Rendered(self.encode({"text": prompt, "add_special_tokens": True}), prompt)

    def chat_template(self) -> str | None:
        return self._properties.get("chat_template") or None

    def decode(self, case: Json) -> Any:
        return self._post("/detokenize", {"tokens": case["ids"]})["content"]


def _program() -> str:
    named = os.environ.get(PROGRAM_VARIABLE)
    if found := shutil.which(named or "llama-server"):
        return found
    if named:
        raise BadUsage(
            f"{PROGRAM_VARIABLE} is {named!r}, and there is no such program. Correct it, or unset it."
        )
    raise Unavailable(f"llama-server is not on the PATH. Install llama.cpp, or name it in {PROGRAM_VARIABLE}")


def _header_of(file: str) -> Header:
    try:
        header = read_header(Path(file))
    except NotGgufError as error:
        raise BadUsage(f"{file} {error}.") from None
    if not header.has_tokenizer:
        raise BadUsage(
            f"{file} holds no tokenizer. Name the language model's GGUF, or the first of its parts."
        )
    return header


class Gguf(LlamaCpp):
    def __init__(self, model: Json) -> None:
        self._header = _header_of(model["file"])
        # Those variables could have it load, or download, something else.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
        command = [_program(), "--offline", "--no-warmup", "--no-prefill-assistant", "--device", "none"]
        if model["gguf_pattern"]:
            command += ["--override-kv", f"tokenizer.ggml.pre=str:{model['gguf_pattern']}"]
        with tempfile.TemporaryDirectory() as folder:
            write_stand_in(self._header, stand_in := Path(folder, "tokenizer.gguf"))
            try:
                self._child = ChildServer("llama-server", [*command, "--model", str(stand_in)], environment)
            except DidNotStart as failure:
                lines = failure.log.splitlines() or [f"exit status {failure.exit_code}"]
                reason = next((line for line in lines if "error" in line.lower()), lines[-1])
                raise Unavailable(
                    f"llama-server does not start with this tokenizer: {reason[-300:]}"
                ) from None
        super().__init__({**model, "served_name": None, "generate": True}, self._child.client)

    def details(self) -> Json:
        about = {"digest": self._header.digest, "pre": self._header.text("tokenizer.ggml.pre")}
        return {**super().details(), "served_name": None, "gguf": about}

    def close(self) -> None:
        self._child.close()
