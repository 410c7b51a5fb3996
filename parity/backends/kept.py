"""Caches the backends' answers to our probes, slow probes and parsed model files. It never caches a verdict.

An entry of answers belongs to one backend with one model loaded. Its key covers the model's files, the flags,
the environment and our own code. Each entry also lists the library files and the variables that were read to
make it, and is used only if those have not changed.
"""

import hashlib
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from parity.backends.backend import Backend
from parity.backends.serve_args import TEMPLATE_ARGUMENTS, ServeFlags, digest_of, read_serve_flags
from parity.backends.spec import may_be_cached
from parity.backends.variables import current_variables, package_version
from parity.backends.worker.stamps import module_files, stamp, stamps_in_use
from parity.cases import Answer, Case, case_key
from parity.errors import InputError, NotRunError
from parity.models import Model
from parity.models.files import CONFIG, TOKENIZER_CONFIG, routes_to_mistral_common
from parity.models.kind import model_kind
from parity.models.watch import Watch
from parity.models.weights import header_digest
from parity.storage import digest
from parity.store import Store, key_of

NO_CACHE_VARIABLE = "PARITY_NO_CACHE"
_OF_THE_ENVIRONMENT = re.compile(
    r"(VLLM|HF|TRANSFORMERS|TOKENIZERS|SENTENCE|TIKTOKEN|NRL|FASTOKENS|PYTHON|PARITY|CUDA|LD|LC|USE)"
    r"|(PROTOCOL_BUFFERS|MISTRAL|PYDANTIC|TORCH|PYTORCH|NUMPY|NPY|OPENCV|PILLOW|RAYON)_|(LANG|TZ)$"
)
"""These count even if no Python code asks for them by name, as native code and child processes may."""
_OF_ONE_JOB = {"TMPDIR", "COLUMNS", "LINES", "TRACEPARENT", "TRACESTATE"}
"""Libraries read these, but they change with each job or window, and no answer does."""
_LIKE_A_VOCABULARY = re.compile(r"tokenizer\.(json|model)|tekken|tiktoken")
_PATHS = ("name", "source", "folder", "config_folder")
_ABOUT_THE_MODEL = (
    "load", "facts", "packed_pipeline", "chat_template", "max_model_len", "config_stop_ids", "saved",
    "pooler",
)  # fmt: skip
"""What these requests return comes from the model's files alone."""
_WITH_TOKENS = ("facts", "packed_pipeline", "saved")
"""These spell a name such as `base` only by chance, so other checkpoints may share them."""
_REVISIONS, _COMMIT = ("--revision", "--tokenizer-revision"), re.compile("[0-9a-f]{40}")
_NAMING_FOLDERS = ("--hf-config-path", "--tokenizer")
_RUNNING_OTHER_CODE = ("--trust-remote-code", "--tool-parser-plugin", "--reasoning-parser-plugin")
"""Such code may read any file or variable."""
_OF_THE_MACHINE = re.compile(r"\[Errno |\(os error |Os \{ code|start new thread|allocate memory|timed out")
"""An error such as a full disk may be gone in the next run."""
_MOST_ENTRY_BYTES = 500_000_000
_asks_probes: ContextVar[bool] = ContextVar("parity_asks_probes", default=False)
T = TypeVar("T")


@contextmanager
def asking_probes(is_so: bool) -> Iterator[None]:
    """Says whether a block asks about our probes alone. Only then are its answers kept."""
    before = _asks_probes.set(is_so)
    try:
        yield
    finally:
        _asks_probes.reset(before)


class _Entry(msgspec.Struct):
    imported: dict[str, str] = {}
    replies: dict[bytes, msgspec.Raw] = {}
    variables: set[str] = set()
    values: str | None = None
    """One digest of them all, since a value may be a password."""


def _values_of(variables: set[str], environment: Mapping[str, str]) -> str | None:
    return digest([ascii(environment.get(name)) for name in sorted(variables)]) if variables else None


class _Reader:
    """Reads one run's entries, which mostly name the same files and hold the same answers."""

    def __init__(self, store: Store) -> None:
        self.store, self._stamp = store, cache(stamp)
        self.answer = cache(msgspec.msgpack.Decoder(Answer).decode)

    def entry(self, key: str, environment: Mapping[str, str] = os.environ) -> _Entry:
        """Returns an empty entry if a library or a variable has changed since this one was written."""
        entry = self.store.get("answers", key, _Entry) or _Entry()
        if entry.values != _values_of(entry.variables, environment):
            return _Entry()
        return entry if all(self._stamp(path) == then for path, then in entry.imported.items()) else _Entry()


def _short(question: bytes) -> bytes:
    return hashlib.sha256(question).digest()[:20]


def _also_read(model: Model, flags: ServeFlags) -> list[object]:
    """Digests what a library may read beyond the model's own list of files."""
    # transformers 4 follows a path such as `tokenizer_file` out of the folder.
    settings = model.settings(TOKENIZER_CONFIG)
    named = {key: _file_digest(str(path)) for key, path in settings.items() if key.endswith("_file")}
    others = (Path(str(each)) for each in map(flags.value, _NAMING_FOLDERS) if each)
    folders = [model.configured.folder, *filter(os.path.isdir, others)]
    names = map(_telling_names, dict.fromkeys([model.folder, *folders]))
    return [named, *map(_configs_and_headers, folders), *names]


def _telling_names(folder: Path) -> list[str]:
    """Loaders choose a vocabulary by names alone, even a backup's or one in a hidden folder."""
    # `rglob` would raise if a trainer removed an old checkpoint meanwhile.
    paths = (Path(parent, name) for parent, _, files in os.walk(folder) for name in files)
    names = sorted(path.relative_to(folder).as_posix() for path in paths)
    at_the_top = (name for name in names if "/" not in name)
    return [*filter(_LIKE_A_VOCABULARY.search, at_the_top), *routes_to_mistral_common(names)]


def _configs_and_headers(folder: Path) -> dict[str, str | None]:
    """These decide whether vLLM starts, and as what kind of model. A hub model's may be downloaded later."""
    configs = {path.name: _file_digest(str(path)) for path in sorted(folder.glob("*config.json"))}
    return configs | {path.name: header_digest(path) for path in sorted(folder.glob("*.safetensors"))}


def _file_digest(path: str) -> str | None:
    with suppress(InputError):
        return digest_of(path) if os.path.isfile(path) else None  # noqa: PTH113 (Path's raises on a long name)
    return None


class KeptAnswers:
    """Stands between one loaded model and its worker."""

    def __init__(
        self,
        reader: _Reader,
        key: str,
        backend: Backend,
        request: Mapping[str, Any],
        flags: ServeFlags,
        is_unchanged: Callable[[], bool] = lambda: True,
    ) -> None:
        self._reader, self._store, self._key = reader, reader.store, key
        self._backend, self._request, self._flags = backend, request, flags
        self._is_unchanged, self._earlier = is_unchanged, reader.entry(key, backend.environment)
        self._new: dict[bytes, msgspec.Raw] = {}
        self._is_given_up = False
        self.reused: set[bytes] = set()
        self._name, *self._folders = (os.fsencode(request[each]) for each in _PATHS if each != "source")
        self._of_name, self._of_folders = _short(self._name), _short(b"\0".join([self._name, *self._folders]))

    def _key_for(self, key: bytes, said: bytes, may_name: bool = True) -> bytes:
        """What spells this model's name or folder, as vLLM's notes may, would be wrong for another."""
        if any(each in said for each in self._folders):
            return key + self._of_folders
        return key + self._of_name if may_name and self._name in said else key

    def _earlier_reply(self, key: bytes) -> msgspec.Raw | None:
        find = self._earlier.replies.get
        return find(key) or find(key + self._of_name) or find(key + self._of_folders)

    def _keep(self, replies: Mapping[bytes, object]) -> None:
        if self._is_given_up or not replies:
            return
        try:
            self._backend.note_imports(self._request)
        except NotRunError:
            self.give_up()
            return
        python = self._backend.spec.python
        if python and os.path.normpath(python) not in map(os.path.normpath, self._backend.imported):
            self.give_up()  # A shim, such as pyenv's, may start another interpreter next time.
            return
        self._new |= {key: msgspec.Raw(msgspec.msgpack.encode(reply)) for key, reply in replies.items()}

    def give_up(self) -> None:
        """This backend may answer one question in two ways, so nothing of it is kept or used."""
        self._is_given_up, self._earlier, self._new = True, _Entry(), {}
        self._store.remove("answers", self._key)

    def result(self, request: str, arguments: object, ask: Callable[[], T], kind: Any = Any) -> T:
        if request not in _ABOUT_THE_MODEL and not _asks_probes.get():
            return ask()
        key = _short(msgspec.json.encode([request, arguments]))
        if (kept := self._earlier_reply(key)) is not None:
            return msgspec.msgpack.decode(kept, type=kind)  # type: ignore[no-any-return]
        result = ask()
        if request == "load" and _OF_THE_MACHINE.search(str(result)):  # It may have started in a lesser way.
            self.give_up()
        with suppress(OverflowError):  # A template may hold a number of over 64 bits, and an entry cannot.
            packed = msgspec.msgpack.encode(result)
            self._keep({self._key_for(key, packed, request not in _WITH_TOKENS): msgspec.Raw(packed)})
        return result

    def answers(
        self, cases: Sequence[Case], ask: Callable[[Sequence[Case]], list[Answer]], is_again: bool
    ) -> list[Answer]:
        """Returns what `ask` would. A case that is asked again has a second answer of its own."""
        keys = [_short(case_key(case)) + b"2" * is_again for case in cases]
        found = {key: self._reader.answer(bytes(kept)) for key in keys if (kept := self._earlier_reply(key))}
        self.reused.update(found)
        if missing := {key: case for key, case in zip(keys, cases, strict=True) if key not in found}:
            asked = dict(zip(missing, ask(list(missing.values())), strict=False))
            found |= asked
            if _asks_probes.get():
                self._keep(
                    {
                        self._key_for(key, (each.error or "").encode()): each
                        for key, each in asked.items()
                        if not (each.fatal or _OF_THE_MACHINE.search(each.error or ""))
                    }
                )
        # After a case that killed the worker, `ask` gives no more.
        return [found[key] for key in takewhile(found.__contains__, keys)]

    def _has_the_same_files(self) -> bool:
        """vLLM reads a file long after the key was made, so it may have read a later edit."""
        with suppress(InputError):
            return read_serve_flags(self._request["serve_args"]) == self._flags and self._is_unchanged()
        return False

    def save(self) -> None:
        new, self._new = self._new, {}
        if self._is_given_up or not new:
            return
        # Another load of the same files, as by a user's test, may have saved its answers meanwhile.
        saved = self._reader.entry(self._key, self._backend.environment)
        replies = saved.replies | self._earlier.replies | new
        if sum(map(len, replies.values())) <= _MOST_ENTRY_BYTES and self._has_the_same_files():
            # A file that has changed since the entry was read keeps its old stamp, which then fails.
            imported = saved.imported | self._backend.imported | self._earlier.imported
            variables = saved.variables | self._earlier.variables | self._backend.variables_read - _OF_ONE_JOB
            values = _values_of(variables, self._backend.environment)
            self._store.put("answers", self._key, _Entry(imported, replies, variables, values))


def adds_no_text(name: str, flags: ServeFlags, arguments: Any) -> bool:
    """Tells whether a backend answers our probes with none of the user's words, such as a system prompt."""
    given = [arguments, flags.value(TEMPLATE_ARGUMENTS)]
    values = (
        value for each in given if each for value in (each.values() if isinstance(each, dict) else [each])
    )
    return may_be_cached(name) and all(isinstance(each, bool | None) for each in values)


def _can_be_kept(backend: Backend, flags: ServeFlags, request: Mapping[str, Any], arguments: Any) -> bool:
    """Tells whether the key covers all that the answers depend on, and they contain no text of the user."""
    return (
        adds_no_text(backend.spec.name, flags, arguments)
        and not (request["trust_remote_code"] or any(map(flags.value, _RUNNING_OTHER_CODE)))
        and not (flags.names_what_has_no_digest() or os.environ.get("VLLM_MODEL_REDIRECT_PATH"))
        and all(_COMMIT.fullmatch(str(each)) for each in map(flags.value, _REVISIONS) if each is not None)
    )


def _name_matters(model: Model, request: Mapping[str, Any]) -> bool:
    """A hub id can pick the class, and a folder's name a vision template or GPT-SW3's special tokens."""
    classes = (
        model.settings(TOKENIZER_CONFIG).get("tokenizer_class"),
        model.settings(CONFIG).get("model_type"),
    )
    kinds = request["kind"], model_kind(model.configured)  # With its images turned off, it is served as text.
    # transformers 4 then guesses the type from the name.
    lacks_type = CONFIG in model.files and not classes[1]
    return bool(model.hub_id) or lacks_type or "vision" in kinds or "sw3" in str(classes).lower()


class AnswerCache:
    """What one run reads from the cache folder, and writes there at its end."""

    def __init__(self, store: Store) -> None:
        self._store, self._reader, self._lock = store, _Reader(store), threading.Lock()
        self._opened: list[tuple[str, KeptAnswers]] = []
        self._made: dict[str, _Entry] = {}
        self.watches: list[Watch] = []
        """Those of every model that was loaded, in the report or not."""

    def of(
        self, backend: Backend, model: Model, request: Mapping[str, Any], flags: ServeFlags, arguments: Any
    ) -> KeptAnswers | None:
        if not _can_be_kept(backend, flags, request, arguments):
            return None
        # A loader may take a hub that is out of reach for one that lacks a file.
        source = (model.source, model.may_be_stale) if _name_matters(model, request) else None
        also_read = _also_read(model, flags)
        configs = model.configured.digests(), model.configured.files, model.configured.weights
        variables = {
            name: value for name, value in backend.environment.items() if _OF_THE_ENVIRONMENT.match(name)
        }
        # A relative folder, as in PYTHONPATH=src, is another one in each checkout.
        folders = variables["PYTHONPATH"].split(os.pathsep) if variables.get("PYTHONPATH") else []
        python = [backend.spec.python or sys.executable, *map(os.path.realpath, folders)]
        key = key_of(
            # JSON cannot hold a variable or a file's name that is not UTF-8.
            ascii([python, sorted(variables.items()), also_read]),
            [backend.spec.name, current_variables()],
            [source, configs, flags.files, {key: request[key] for key in request if key not in _PATHS}],
        )
        kept = KeptAnswers(
            self._reader, key, backend, request, flags, lambda: _also_read(model, flags) == also_read
        )
        with self._lock:
            self._opened.append((backend.spec.name, kept))
        return kept

    def cached(self, inputs: object, kind: Any, make: Callable[[], T], libraries: Sequence[str] = ()) -> T:
        """This is a `memo.Cached`. Like an answer, a value is written only at the end of a run."""
        # The entry's stamps show an edit of a library, and its path and version show another install.
        homes = [spec.origin for spec in map(find_spec, libraries) if spec and spec.origin]
        key = key_of(inputs, sys.version, homes, list(map(package_version, libraries)))
        if (entry := self._made.get(key) or self._reader.entry(key)).replies:
            return msgspec.msgpack.decode(entry.replies[b""], type=kind)  # type: ignore[no-any-return]
        if (made := make()) is None:  # It stands for a failure, which may not happen again.
            return made
        modules = (name for name in list(sys.modules) if name.partition(".")[0] in libraries)
        imported = stamps_in_use([*homes, *module_files(modules)])
        self._made[key] = _Entry(imported, {b"": msgspec.Raw(msgspec.msgpack.encode(made))})
        return made

    def reused(self) -> dict[str, int]:
        counts = sum((Counter({name: len(kept.reused)}) for name, kept in self._opened), Counter[str]())
        return dict(sorted(counts.items()))

    def save(self) -> None:
        if any(each.change() for each in self.watches):
            return
        for _, kept in self._opened:
            kept.save()
        made, self._made = self._made, {}
        for key, entry in list(made.items()):
            self._store.put("answers", key, entry)
        self._store.trim()
