"""Turns a hub id or a path into a folder of tokenizer files."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from parity.errors import InputError, ModelUnavailableError
from parity.memo import Cached, once, uncached
from parity.models import files
from parity.models.files import TOKENIZER, Module
from parity.storage import cache_folder, parse_json, read_bytes, read_json, write_atomically

MODEL_DIR_VARIABLE = "PARITY_MODEL_DIR"
HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?", re.ASCII)
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Model:
    """A model's folder as it was found. Its files are read only once, so find it again after a change."""

    name: str
    """The hub id or the path, as the user gave it."""
    folder: Path
    files: tuple[str, ...]
    """The files that can affect tokenization. For a hub model, weights are listed but not fetched."""
    hub_id: str | None = None
    revision: str | None = None
    may_be_stale: bool = False
    """Whether the hub was out of reach, so that this is the cached copy of a branch that may have moved."""
    weights: tuple[str, ...] = ()
    """The names of its weights files, of which only the headers are read."""
    ggufs: tuple[str, ...] = ()
    """The paths of its GGUF files. For a hub model they are listed, and not fetched."""
    host: "Model | None" = None
    """The model that this tokenizer is served with, if that is in another folder, as for an adapter."""
    cached: Cached = field(default=uncached, repr=False)

    @property
    def configured(self) -> "Model":
        """The model whose configs vLLM reads when it serves this tokenizer."""
        return self.host.configured if self.host else self

    @property
    def has_weights(self) -> bool:
        """Whether it has a whole model's weights, and not only an adapter's."""
        return files.has_model_weights(self.weights)

    @property
    def is_tokenizer_alone(self) -> bool:
        """Whether it is apart from the model that it belongs to, with neither its configs nor its weights."""
        model = self.configured
        return not model.has_weights and {files.CONFIG, files.GENERATION_CONFIG}.isdisjoint(model.files)

    @property
    def source(self) -> str:
        """The name to pass to a loader. It is the hub id if any, since transformers picks classes by that."""
        # A loader would read a local ./org/name in its place, whatever the revision.
        return self.hub_id if self.hub_id and not os.path.exists(self.hub_id) else str(self.folder)  # noqa: PTH110

    @once
    def settings(self, name: str) -> dict[str, Any]:
        """Returns the contents of one of the folder's JSON files, or an empty dict if there is none."""
        if name not in self.files:
            return {}
        document = read_json(self.folder / name, files.RESTORE)
        return document if isinstance(document, dict) else {}

    @once
    def modules(self) -> list[Module]:
        """Returns the modules of a sentence-transformers model. Any other model has none."""
        return files.read_modules(self.folder / files.MODULES) if files.MODULES in self.files else []

    def config_value(self, key: str) -> Any:
        """Returns a value from config.json, preferring `text_config`, where multimodal models keep it."""
        config = self.settings("config.json")
        text_config = config.get("text_config")
        inner = text_config.get(key) if isinstance(text_config, dict) else None
        return config.get(key) if inner is None else inner

    def context_length(self) -> int | None:
        """Returns the most tokens that config.json says the model takes, or None if it does not say."""
        lengths = map(self.configured.config_value, ("max_position_embeddings", "n_positions"))
        return next((length for length in lengths if isinstance(length, int) and length > 0), None)

    @once
    def digests(self) -> dict[str, str]:
        return files.digest_files(self.folder, self.files)

    def from_tokenizer_json(self, read: Callable[[Path], T], kind: Any, *libraries: str) -> T:
        """Returns what `read` makes of tokenizer.json. It is cached by the file's contents."""
        path = self.folder / TOKENIZER
        if self.cached is uncached or TOKENIZER not in self.files:
            return read(path)
        return self.cached((read.__name__, self.digests()[TOKENIZER]), kind, lambda: read(path), libraries)

    @once
    def _added_tokens_json(self) -> str | None:
        return self.from_tokenizer_json(files.added_tokens_json, str)

    def listed_added_tokens(self) -> Any:
        """Returns the value of `added_tokens` in tokenizer.json, as it is written."""
        if listed := TOKENIZER in self.files and self._added_tokens_json():
            return parse_json(listed, self.folder / TOKENIZER, files.RESTORE)
        return self.settings(TOKENIZER).get("added_tokens")

    def check_readable(self) -> None:
        unread = (name for name in self.files if name != TOKENIZER or not self._added_tokens_json())
        files.check_readable(self.folder, unread)


def folder_name(path: str) -> str:
    """Spells a folder's path so that it is not taken for a hub id if the folder is not there."""
    return path if Path(path).is_dir() or not HUB_ID.fullmatch(path) else f"./{path}"


def find_model(name: str | os.PathLike[str]) -> Model:
    """Finds a model's files, without checking that they hold a tokenizer."""
    name = os.fspath(name)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if name and os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return model_in_folder(path, name)
    if os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"{name} is a file. Name the model's folder: {path.parent}")
    hub_id = HUB_ID.fullmatch(name)
    if hub_id is None:
        raise InputError(
            f"There is no folder {name!r}, and that is no hub id (org/name). Check the spelling."
        )
    mirror = os.environ.get(MODEL_DIR_VARIABLE)
    if mirror and not Path(mirror).is_dir():
        raise InputError(
            f"{MODEL_DIR_VARIABLE} is {mirror!r}, and there is no such folder. Correct it, or unset it."
        )
    if mirror and not hub_id["revision"] and (Path(mirror) / name).is_dir():
        return model_in_folder(Path(mirror) / name, name)
    return _download(name, hub_id["repo"], hub_id["revision"])


def resolve_model(name: str | os.PathLike[str]) -> Model:
    """Finds a model's files, and refuses a folder that has no readable tokenizer."""
    return checked(find_model(name))


def checked(model: Model) -> Model:
    if not files.has_vocabulary(model.files):
        raise InputError(
            f"{model.name} holds no tokenizer: no tokenizer.json, tokenizer.model or vocab file. "
            "Save the one that training used there with tokenizer.save_pretrained(), "
            "or name the folder that has it."
        )
    model.check_readable()
    return model


def model_in_folder(folder: Path, name: str | None = None) -> Model:
    names, weights = files.list_files(folder), files.weights_among(path.name for path in folder.glob("*"))
    near = (
        path.relative_to(folder).as_posix()
        for depth in ("", "*/")
        for path in folder.glob(f"{depth}*.[gG][gG][uU][fF]")
    )
    return Model(
        name or str(folder), folder.absolute(), tuple(names), weights=weights, ggufs=files.ggufs_among(near)
    )


def _download(name: str, repo: str, revision: str | None) -> Model:
    from huggingface_hub import HfApi, hf_hub_download

    try:
        info = HfApi().model_info(repo, revision=revision, timeout=30)
        listed = [file.rfilename for file in info.siblings or []]
        modules = hf_hub_download(repo, files.MODULES, revision=info.sha) if files.MODULES in listed else ""
        names, weights = files.deciding_files(listed, Path(modules).parent), files.weights_among(listed)
        fetched = {
            file: Path(hf_hub_download(repo, file, revision=info.sha))
            for file in (*names, *{files.SNAPSHOT}.intersection(listed))
            if not files.matches(file, files.MISTRAL_WEIGHTS)
        }
    except Exception as error:  # The client's errors share no root across its versions.
        return _from_cache(name, repo, revision, error)
    if not fetched:
        return Model(name, Path(os.devnull), (), repo, info.sha)
    file, path = next(iter(fetched.items()))
    folder = path.parents[file.count("/")]
    _remember_revision(folder, revision or "main")
    for place in _unfetched_lists(folder):
        with suppress(InputError):
            write_atomically(place, msgspec.json.encode(sorted({*names, *weights} - fetched.keys())))
    return Model(name, folder, tuple(names), repo, info.sha, weights=weights, ggufs=files.ggufs_among(listed))


def _remember_revision(snapshot: Path, revision: str) -> None:
    """Records the branch's commit in the hub's cache, which a download by commit leaves undone.

    An offline run needs that record to find the files.
    """
    reference = snapshot.parent.parent / "refs" / revision
    if revision != snapshot.name and os.access(snapshot, os.W_OK):
        with suppress(InputError):  # This run has its files, even if their disk is full.
            write_atomically(reference, snapshot.name.encode())


def _unfetched_lists(snapshot: Path) -> Iterator[Path]:
    """Yields the files that list a commit's weights, so that an offline run sees the same file names.

    One travels with the hub's cache. The other is for where that is read-only.
    """
    yield snapshot.parent.parent / ".parity" / snapshot.name
    with suppress(InputError):
        yield cache_folder() / "hub" / snapshot.name


def _cached_files(name: str, snapshot: Path) -> list[str]:
    present = {*files.list_files(snapshot), *(path.name for path in snapshot.glob("*"))}
    for place in _unfetched_lists(snapshot):
        with suppress(InputError, ValueError):  # A damaged list counts as none.
            return sorted(present.union(msgspec.json.decode(read_bytes(place), type=list[str])))
    if not files.weights_among(present) and any(
        files.matches(each, files.MISTRAL_TOKENIZERS) for each in present
    ):
        raise ModelUnavailableError(
            f"Cannot get the names of {name}'s weights, by which vLLM chooses between transformers and "
            "mistral-common. Check it once with the hub in reach, or download its weights."
        ) from None
    return sorted(present)


def _from_cache(name: str, repo: str, revision: str | None, error: Exception) -> Model:
    from huggingface_hub import constants, try_to_load_from_cache

    status = getattr(getattr(error, "response", None), "status_code", None)
    refused = status in (401, 403, 404)
    for file in () if refused else ("tokenizer_config.json", "tokenizer.json", "config.json"):
        try:
            cached = try_to_load_from_cache(repo, file, revision=revision)
        except ValueError:
            break
        if isinstance(cached, str):
            folder = Path(cached).parent
            stale = revision != folder.name and not constants.HF_HUB_OFFLINE
            listed = [each for each in _cached_files(name, folder) if not (folder / each).is_dir()]
            names = tuple(files.deciding_files(listed, folder))
            return Model(name, folder, names, repo, folder.name, stale, files.weights_among(listed))
    problem = f"refused it (HTTP {status})" if refused else f"could not be asked ({type(error).__name__})"
    raise ModelUnavailableError(
        f"Cannot get {name}: there is no such folder, and the hub {problem}. Check the spelling, set "
        f"HF_TOKEN for a gated model, or put its tokenizer files in DIR/{repo} and set "
        f"{MODEL_DIR_VARIABLE}=DIR."
    ) from None
