"""The workers of one run. Each backend starts once, whatever the number of models."""

import tempfile
from pathlib import Path
from typing import Any, Self

import msgspec

from parity.backends.backend import Backend
from parity.backends.kept import AnswerCache
from parity.backends.serve_args import ServeFlags, read_serve_flags
from parity.backends.served_kind import served_kind
from parity.backends.sglang_args import read_sglang_flags
from parity.backends.side import Loaded
from parity.backends.spec import parse_backend
from parity.backends.table import TRANSFORMERS, kind_of, traits_of
from parity.backends.worker.gguf_file import tokenizer_digest
from parity.backends.worker.vllm_flags import CONFIG
from parity.memo import Cached, Memo, once, uncached
from parity.models import Model
from parity.models.files import routes_to_mistral_common
from parity.models.kind import ModelKind
from parity.redaction import is_redacting
from parity.scratch import ScratchFolder


class LoadOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    trust_remote_code: bool = False
    tokenizer_mode: str = "auto"
    served_name: str | None = None
    generate: bool = False
    serve_args: tuple[str, ...] = ()
    """The words that follow the model in `vllm serve`."""
    serve_files: tuple[str, ...] = ()
    """The digests of the files that those words name."""
    gguf_pattern: str | None = None
    """A name of a split pattern to try in the place of a GGUF file's own."""
    template_kwargs: str = "{}"
    """What training passed to the chat template, as JSON. A server is not given it."""
    sglang_args: tuple[str, ...] = ()
    """The flags of `sglang serve`."""

    def kind_of(self, model: Model) -> ModelKind:
        """Returns what a model is served for under these flags."""
        return _served_kind(model, self)


@once
def _served_kind(model: Model, options: LoadOptions) -> ModelKind:
    return served_kind(model, read_serve_flags(options.serve_args), read_sglang_flags(options.sglang_args))


def describe_for_worker(model: Model, options: LoadOptions) -> dict[str, Any]:
    flags = read_serve_flags(options.serve_args)
    return {
        "name": model.name,
        "source": model.source,
        "folder": str(model.folder),
        "files": model.files,
        "digests": model.digests(),  # So that a worker never answers from a folder as it used to be.
        "revision": model.revision,
        "has_mistrals_files": bool(routes_to_mistral_common(model.files)),
        "config": {key: model.config_value(key) for key in ("model_type", "vocab_size")},
        "kind": options.kind_of(model),
        "context": model.context_length(),
        "config_folder": str(model.configured.folder),  # An adapter's is that of its base model.
        "states_context": model.context_length() is not None,
        "other_model": flags.other_model(model.name, model.digests()),
        **{key: value for key, value in msgspec.structs.asdict(options).items() if key != "template_kwargs"},
    }


def _contents_by_path(model: Model, flags: ServeFlags) -> dict[tuple[str, ...], object]:
    """vLLM remembers what it has read at each of these paths. It reads `--config` afresh."""
    named = {(flag, *flags.flags.get(flag, ())): each for flag, each in flags.files.items() if flag != CONFIG}
    return {**named, (str(model.folder),): model.digests()}


class Pool:
    def __init__(self, log: Path | None = None) -> None:
        """What the workers print is added to `log`, if one is given, and otherwise ends with them."""
        self._log = log
        self._backends: Memo[Backend] = Memo()
        self._loaded: dict[str, Memo[Loaded]] = {}
        self._scratch = ScratchFolder()
        self._closed = False
        self.cache: AnswerCache | None = None

    @property
    def cached(self) -> Cached:
        return self.cache.cached if self.cache else uncached

    def load(self, name: str, model: Model, options: LoadOptions, *, reference: bool = False) -> Loaded:
        """Loads a model in a backend's worker. Raises `NotRunError` if the backend cannot be asked."""
        spec = parse_backend(name)
        switched = spec.entry.sees_switches and not reference
        # A processor needs torch, whose import would take most of a text model's check.
        needs_torch = kind_of(name) == TRANSFORMERS and options.kind_of(model) == "vision"
        # With this engine, SGLang patches transformers for every model that its process loads later.
        is_patched = traits_of(name).takes_sglang_args and "fastokens" in options.sglang_args

        def worker(number: int) -> Backend:
            backend = self._backends.get(
                (name, switched, options.trust_remote_code, needs_torch, is_patched, number),
                lambda: Backend(
                    spec,
                    trust_remote_code=options.trust_remote_code,
                    keep_switches=switched,
                    log=self._log,
                    needs_torch=needs_torch,
                ),
            )
            if self._closed:
                backend.close()
            return backend

        def load() -> Loaded:
            request = describe_for_worker(model, options) | {"url": spec.url}
            if spec.file:  # With its digest, so that a worker never answers from a file as it used to be.
                request |= {"file": spec.file, "file_digest": tokenizer_digest(Path(spec.file))}
            arguments, kept = msgspec.json.decode(options.template_kwargs), None
            flags = read_serve_flags(options.serve_args)
            if traits_of(name).takes_serve_args:
                worker(0).start_again_if_edited(_contents_by_path(model, flags))
            if self.cache:
                kept = self.cache.of(worker(0), model, request, flags, arguments)
            return Loaded(worker, model, request, arguments, kept, reference)

        # A side keeps its answers and failures, whose words were chosen for one kind of reader.
        key = worker(0), model, options, is_redacting(), reference and options.template_kwargs != "{}"
        return self._loaded.setdefault(name, Memo()).get(key, load)

    def answers_so_far(self) -> int:
        return sum(backend.answers_so_far for backend in self._backends.values())

    def forget_models(self) -> None:
        """Frees what is kept of each loaded model in this process. The workers stay."""
        self._loaded = {}

    def unload(self, name: str) -> None:
        """Frees one backend's models and workers. It starts again if it is asked."""
        self._loaded.pop(name, None)
        for backend in self._backends.values():
            if backend.spec.name == name:
                backend.end_worker()

    def new_folder(self) -> Path:
        """Makes an empty folder that lasts as long as the pool."""
        return Path(tempfile.mkdtemp(dir=self._scratch.path))

    def close(self) -> None:
        self._closed = True
        for backend in self._backends.values():
            backend.close()
        self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
