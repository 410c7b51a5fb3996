"""The table of backends. Code outside this package asks for a backend's traits, and never tests its name."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from parity.cases.snippets import Library


class Traits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a backend is like. An adapter may declare any of these in a dict named `traits`."""

    remote: bool = False
    """It is a server that was not given the model's folder, so it may run on other files."""
    program: str | None = None
    """What a finding calls it, if it is a server and not vLLM."""
    has_own_tokenizer: bool = False
    """Its tokenizer is a conversion of the model's, and it reads none of the model's files."""
    final_answer: Literal["as-asked", "continued", "closed", "prompted"] = "as-asked"
    """What it does with a chat's last assistant message. It is asked only chats that want the same.

    One that is `prompted` always opens a new answer, unless it is told to continue the last.
    """
    gives_only_counts: bool = False
    """It tells how many tokens a prompt has, and not their IDs."""
    ignores_template: bool = False
    """It was started so that it renders chats by a format of its own."""
    concurrent: bool = False
    """One worker sends many requests at once, so a scan starts no second one."""
    has_request_layer: bool = False
    """It validates and reshapes a request before the template sees it."""
    reads_saved_copy: bool = True
    """It reads the files that `save_pretrained` writes, so the `reload` suite applies to it."""
    reads_file_as_written: bool = False
    """It runs tokenizer.json unchanged, so choosing it covers the readers of that file."""
    follows_tokenizer_mode: bool = False
    """The user's `--tokenizer-mode` decides which library it loads the model with."""
    takes_serve_args: bool = False
    """It is started with the user's `--serve-args`."""
    takes_sglang_args: bool = False
    """It is started with the user's `--sglang-args`."""
    always_streams_slowly: bool = False
    """All its streams go through vLLM's slow detokenizer."""
    may_be_rust_front_end: bool = False
    """vLLM's Rust front end may be what answers, with its known differences."""
    required_operations: tuple[str, ...] = ("encode",)
    """The gate demands answers to these where the backend is required."""

    @property
    def takes_flags(self) -> bool:
        return self.takes_serve_args or self.takes_sglang_args

    @property
    def takes_only_prompts(self) -> bool:
        """A chat of the user's that ends in an answer can be compared only up to that answer."""
        return self.final_answer in ("continued", "prompted")


class Snippet(msgspec.Struct, frozen=True):
    """How a standalone program loads a model as a backend does. The lines may hold {model} and {mode}."""

    library: Library
    lines: tuple[str, ...]


class BuiltIn(msgspec.Struct, frozen=True):
    adapter: str
    """The class that answers in the worker, as `.module:Class` inside the `worker` package."""
    traits: Traits = Traits()
    snippet: Snippet | None = None
    is_transformers: bool = False
    """It loads a model through transformers alone, so a failure to load is no reimplementation's."""
    sees_switches: bool = False
    """Its worker keeps the environment's switches, since they are part of how it is served."""
    starts_quickly: bool = False
    """More of its workers are worth starting for a long list of cases."""


TRANSFORMERS, RUST_CORE, VLLM = "hf", "rust", "vllm"
TOKENIZER_JSON_READER, SENTENCEPIECE_READER = "tokenizers", "sentencepiece"
SERVER, ENGINE, GGUF = "server", "vllm-engine", "gguf"
SENTENCE_TRANSFORMERS, HF_POOLING = "sentence-transformers", "hf-pooling"
"""These stand for training in the `pooling` suite, and the run chooses between them."""
SGLANG = "sglang"
DEFAULT_BACKENDS = (RUST_CORE, VLLM)

IMPORT_TRANSFORMERS = "from transformers import AutoTokenizer"
_AUTO = "AutoTokenizer.from_pretrained({model})"
_VLLM_LOADER = (
    "from vllm.tokenizers import get_tokenizer",
    "tokenizer = get_tokenizer({model}, tokenizer_mode={mode})",
)
_VLLM_PLUGINS = ("from vllm.plugins import load_general_plugins", "load_general_plugins()")
_STREAMING = ("encode", "decode", "stream")
_VLLM_WITH_FLAGS = Traits(has_request_layer=True, takes_serve_args=True)
_VLLM_IN_PROCESS = replace(_VLLM_WITH_FLAGS, required_operations=(*_STREAMING, "ids"))
_VLLM_OVER_HTTP = Traits(
    has_request_layer=True, concurrent=True, reads_saved_copy=False, may_be_rust_front_end=True
)


def _file_reader(library: Library, imported: str, call: str) -> Snippet:
    return Snippet(library, (imported, "from transformers.utils import cached_file", f"tokenizer = {call}"))


_FROM_JSON = 'Tokenizer.from_file(cached_file({model}, "tokenizer.json"))'

BUILT_IN = {
    TRANSFORMERS: BuiltIn(
        ".hf:Transformers",
        snippet=Snippet(Library.TRANSFORMERS, (IMPORT_TRANSFORMERS, f"tokenizer = {_AUTO}")),
        is_transformers=True,
        starts_quickly=True,
    ),
    TOKENIZER_JSON_READER: BuiltIn(
        ".readers:Tokenizers",
        Traits(reads_file_as_written=True),
        _file_reader(Library.TOKENIZERS, "from tokenizers import Tokenizer", _FROM_JSON),
    ),
    RUST_CORE: BuiltIn(
        ".hf:Swapped",
        Traits(required_operations=_STREAMING),
        Snippet(
            Library.SWAPPED_TRANSFORMERS,
            ("import parity", IMPORT_TRANSFORMERS, f"tokenizer = parity.swap({_AUTO})"),
        ),
    ),
    VLLM: BuiltIn(
        ".vllm_choice:chosen_front_end",
        replace(_VLLM_IN_PROCESS, follows_tokenizer_mode=True),
        Snippet(Library.VLLM, _VLLM_LOADER),
        is_transformers=True,
        sees_switches=True,
    ),
    "vllm+rust": BuiltIn(
        ".vllm_local:VllmOnRust", _VLLM_IN_PROCESS, Snippet(Library.VLLM, (*_VLLM_PLUGINS, *_VLLM_LOADER))
    ),
    "vllm-mistral": BuiltIn(
        ".vllm_local:VllmMistral",
        replace(_VLLM_WITH_FLAGS, reads_saved_copy=False),
        Snippet(Library.VLLM, _VLLM_LOADER),
    ),
    "vllm-rs": BuiltIn(
        ".vllm_rs:RustFrontEnd",
        replace(
            _VLLM_OVER_HTTP, reads_file_as_written=True, follows_tokenizer_mode=True, takes_serve_args=True
        ),
    ),
    SGLANG: BuiltIn(
        ".sglang_local:Sglang",
        Traits(
            program="SGLang",
            final_answer="prompted",
            has_request_layer=True,
            reads_saved_copy=False,
            takes_sglang_args=True,
        ),
    ),
    SENTENCEPIECE_READER: BuiltIn(
        ".readers:SentencePiece",
        Traits(reads_saved_copy=False),
        _file_reader(
            Library.SENTENCEPIECE,
            "from sentencepiece import SentencePieceProcessor",
            'SentencePieceProcessor(model_file=cached_file({model}, "tokenizer.model"))',
        ),
    ),
    "fastokens": BuiltIn(
        ".readers:Fastokens",
        snippet=_file_reader(Library.FASTOKENS, "from fastokens import Tokenizer", _FROM_JSON),
    ),
    SERVER: BuiltIn(
        ".any_server:recognised", replace(_VLLM_OVER_HTTP, remote=True, always_streams_slowly=True)
    ),
    GGUF: BuiltIn(".llama_cpp:Gguf", replace(_VLLM_OVER_HTTP, remote=True)),
    ENGINE: BuiltIn(".vllm_engine:Engine", replace(_VLLM_WITH_FLAGS, reads_saved_copy=False)),
    SENTENCE_TRANSFORMERS: BuiltIn(".sentence_model:SentenceModel", is_transformers=True),
    HF_POOLING: BuiltIn(
        ".hf_pooling:TransformersPooling",
        snippet=Snippet(Library.TRANSFORMERS, (IMPORT_TRANSFORMERS, f"tokenizer = {_AUTO}")),
        is_transformers=True,
    ),
}
NOT_CHOSEN = (ENGINE, SENTENCE_TRANSFORMERS, HF_POOLING)
NAMES = tuple(name for name in BUILT_IN if name not in (SERVER, GGUF, *NOT_CHOSEN))
"""The user may give these to `--backend` as they are."""


def kind_of(name: str) -> str:
    """Returns a backend's key in the table, without its interpreter, its address or its file."""
    if name.startswith(("http://", "https://")):
        return SERVER
    return GGUF if gguf_file_of(name) is not None else name.partition("@")[0].partition("==")[0]


def gguf_file_of(name: str) -> str | None:
    """Returns the FILE of a backend that is written as `gguf:FILE`."""
    kind, colon, file = name.partition(":")
    return file if colon and kind == GGUF else None


def traits_of(name: str, declared: Mapping[str, Any] | None = None) -> Traits:
    """Returns the table's traits, or a plug-in's defaults, with what the adapter declared laid over them."""
    built_in = BUILT_IN.get(kind_of(name))
    traits = built_in.traits if built_in else Traits()
    return msgspec.convert(asdict(traits) | dict(declared), Traits) if declared else traits
