"""`hf`, which is AutoTokenizer untouched, and `rust`, which is the same on our core."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .adapter import Adapter, Json, Rendered, Unavailable, Unsupported, flatten, join_stream

if not (os.environ.get("PARITY_WORKER_REMOTE_CODE") or os.environ.get("PARITY_WORKER_TORCH")):
    # No tokenizer of transformers needs these, and importing them takes most of a run's time.
    for _heavy in ("torch", "torchvision", "torchaudio", "torchcodec", "tensorflow", "jax", "flax"):
        sys.modules.setdefault(_heavy, None)  # type: ignore[arg-type]

from transformers import AutoTokenizer

from .core_audit import OnCore, on_core
from .images import CHAT_WITH_IMAGES, Processor, is_for_a_processor, processors_template, with_texts_in_parts
from .introspect import facts_of, pipeline_of
from .many import encoded_in_batches, encoded_on_core, packed
from .templates import frozen_clock, has_early_templates, rendering_once

_CHAT_OPTIONS = ("tools", "add_generation_prompt", "continue_final_message")
_PROBE = "zq0jx"


@contextmanager
def _setting(tokenizer: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(tokenizer, name)
    setattr(tokenizer, name, value)
    try:
        yield
    finally:
        setattr(tokenizer, name, before)


class Transformers(Adapter):
    operations: tuple[str, ...] = (
        *("encode", "encode:split-special", "encode:pair", "encode:truncate", "encode:many", "batch", "pad"),
        *("decode", "decode:skip-special", "chat", "chat:template", "mask"),
    )
    packages: tuple[str, ...] = ("transformers", "tokenizers")
    reads = "transformers"
    independent = False
    takes_images = True
    uses_threads = False
    """Nearly every case is one text, and handing it to a pool of threads costs a tenth of its time."""

    def __init__(self, model: Json) -> None:
        if not self.uses_threads:
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self.model = model
        self.tokenizer = self._load()
        self._prints_only_parts: dict[str | None, bool] = {}
        self.processor = (
            Processor(model, self.tokenizer) if self.takes_images and model["kind"] == "vision" else None
        )
        if self.processor:
            self.operations += (CHAT_WITH_IMAGES,)

    def _load(self) -> Any:
        model = self.model
        tokenizer = AutoTokenizer.from_pretrained(
            model["source"], revision=model["revision"], trust_remote_code=model["trust_remote_code"]
        )
        if template := processors_template(model):
            tokenizer.chat_template = template
        return tokenizer

    def details(self) -> Json:
        return {"tokenizer_class": type(self.tokenizer).__name__}

    def facts(self) -> Json:
        return facts_of(self.tokenizer)

    def pipeline(self) -> str | None:
        return pipeline_of(self.tokenizer)

    def save(self, folder: str) -> None:
        # A used tokenizer would save the last call's truncation.
        self._load().save_pretrained(folder)

    def encode(self, case: Json) -> Any:
        options = {name: case[name] for name in ("add_special_tokens", "split_special_tokens")}
        if not (options["split_special_tokens"] or getattr(self.tokenizer, "split_special_tokens", False)):
            del options["split_special_tokens"]  # The fast tokenizers of 4.40 refuse this argument.
        if case["truncate"] is None:
            return self.tokenizer(case["text"], case["pair"], **options)["input_ids"]
        with _setting(self.tokenizer, "truncation_side", "left"):
            options.update(truncation=True, max_length=case["truncate"])
            return self.tokenizer(case["text"], case["pair"], **options)["input_ids"]

    def encode_many(self, texts: list[str], add_special_tokens: bool, known: str | None) -> Json:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # A scan runs a worker on each core.
        return packed(*encoded_in_batches(self.tokenizer, texts, add_special_tokens), known)

    def batch(self, case: Json) -> list[int]:
        return flatten(self.tokenizer(case["texts"], add_special_tokens=False)["input_ids"])

    def pad(self, case: Json) -> list[int]:
        with _setting(self.tokenizer, "pad_token", self.tokenizer.pad_token or self.tokenizer.eos_token):
            return flatten(self.tokenizer(case["texts"], padding=True)["input_ids"])

    def decode(self, case: Json) -> Any:
        return self.tokenizer.decode(
            case["ids"],
            skip_special_tokens=case["skip_special_tokens"],
            clean_up_tokenization_spaces=case["clean_up"],
        )

    def _apply(self, chat: Json, template: str | None, **options: Any) -> Any:
        if chat.get("continue_final_message") and has_early_templates():
            raise ValueError("this transformers has no continue_final_message")  # It would ignore it.
        given = {name: chat[name] for name in _CHAT_OPTIONS if name in chat}
        given = {**chat["template_kwargs"], **given, "chat_template": template}
        return self.tokenizer.apply_chat_template(chat["messages"], **given, **options)

    def _as_trained(self, chat: Json) -> Json:
        """Some templates of vision models print nothing of a content that is a string."""
        if not is_for_a_processor(self.model):
            return chat
        if (template := chat["template"]) not in self._prints_only_parts:
            plain = {"messages": [{"role": "user", "content": _PROBE}], "template_kwargs": {}}
            as_text, in_parts = (self._prints(each, template) for each in (plain, with_texts_in_parts(plain)))
            self._prints_only_parts[template] = in_parts and not as_text
        return with_texts_in_parts(chat) if self._prints_only_parts[template] else chat

    def _prints(self, probe: Json, template: str | None) -> bool:
        try:
            return _PROBE in self._apply(probe, template, tokenize=False)
        except Exception:  # A template may raise anything. The case itself then shows it.
            return False

    def chat(self, case: Json) -> Rendered | str:
        case = self._as_trained(case)
        with frozen_clock(case["date"]):
            if self.processor and self.processor.is_needed_for(case):
                return self.processor.chat(case)
            with rendering_once():
                text = self._apply(case, case["template"], tokenize=False)
                if case.get("text_only"):
                    return str(text)
                return Rendered(self._apply(case, case["template"], tokenize=True, return_dict=False), text)

    def search_templates(self, templates: list[str], seeds: list[Json], date: str) -> Json:
        from transformers.utils.chat_template_utils import _compile_jinja_template

        from .template_search import search

        render = partial(self._apply, tokenize=False)
        environment = _compile_jinja_template("").environment
        with frozen_clock(date):
            return search(environment, templates, self.tokenizer.special_tokens_map, seeds, render)

    def mask(self, case: Json) -> Json:
        render = partial(self._apply, self._as_trained(case), case["template"])
        with frozen_clock(case["date"]):
            marked = render(tokenize=True, return_dict=True, return_assistant_tokens_mask=True)
            text = render(tokenize=False)
        return {"ids": marked["input_ids"], "mask": marked["assistant_masks"], "text": text}


class Swapped(OnCore, Transformers):
    operations = (*Transformers.operations, "stream")
    packages = ("tokenizer-parity", "transformers")
    takes_images = False
    uses_threads = True  # How the core shares out a text is among what is checked.

    def __init__(self, model: Json) -> None:
        try:
            from parity.tokenizer import UnsupportedTokenizerError
            from parity.tokenizer.swapping import swap_in_place
        except ImportError as error:
            raise Unavailable(f"tokenizer-parity's Rust core cannot be imported ({error})") from None
        super().__init__(model)
        try:
            swap_in_place(self.tokenizer)  # A copy would take as long as loading did.
        except UnsupportedTokenizerError as error:
            raise Unsupported(str(error)) from None
        stored = self.tokenizer.backend_tokenizer
        # The core keeps what tokenizer.json switches on, and only a call through transformers overrides it.
        self.encode_all = encoded_in_batches if stored.truncation or stored.padding else encoded_on_core

    def encode_many(self, texts: list[str], add_special_tokens: bool, known: str | None) -> Json:
        with on_core(self.tokenizer, "encode", texts):
            return packed(*self.encode_all(self.tokenizer, texts, add_special_tokens), known)

    def stream(self, case: Json) -> str:
        from parity.tokenizer.streaming import DecodeStream

        stream = DecodeStream(case["prompt"], case["skip_special_tokens"])
        with on_core(self.tokenizer, "stream", case["output"]):
            return join_stream(partial(stream.step, self.tokenizer.backend_tokenizer), case["output"])
