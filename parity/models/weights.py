"""Reads the sizes of a model's embeddings from its safetensors headers. No tensor is loaded."""

import filecmp
import hashlib
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from parity.memo import once
from parity.models import files
from parity.models.locate import Model

_SINGLE, _INDEX, _ADAPTER = "model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"
_LOADED_ADAPTERS = (_ADAPTER, "adapter_model.bin", "adapter_model.pt")
_SHARD = re.compile(r"(.+)-\d+-of-(\d+)\.(?:safetensors|bin)")
_LONGEST_HEADER = 100_000_000  # The safetensors library has the same limit.
_LFS_POINTER = b"version "

# Only these modules lead to the language model. A vision tower or a draft layer has tables of its own.
_PARENTS = (
    r"(?:(?:base_model|model|language_model|text_model|llm|thinker|transformer|backbone|gpt_neox|encoder"
    r"|decoder|embeddings?|\w*bert\w*|electra|mpnet)\.)*"
)
_WEIGHT = r"(?:\.base_layer|\.modules_to_save)?\.weight"
_INPUT = re.compile(
    rf"{_PARENTS}(?:embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|embeddings|shared){_WEIGHT}"
)
_OUTPUT = re.compile(
    rf"{_PARENTS}(?:lm_head(?:\.decoder)?|embed_out|output|output_layer|cls\.predictions\.decoder){_WEIGHT}"
)
_CLASSIFIER = re.compile(rf"{_PARENTS}(?:score|classifier(?:\.out_proj)?){_WEIGHT}")
# With one of these in config.json, the model's code may build more rows than `vocab_size`.
_OWN_PADDING = ("auto_map", "pad_vocab_size_multiple", "padded_vocab_size", "make_vocab_size_divisible_by")


class Weights(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the headers of a model's weights say of its vocabulary."""

    input_rows: int | None = None
    output_rows: int | None = None
    """It is None for a head that is tied, packed or absent."""
    unread: str | None = None
    """Why `input_rows` is not known."""
    is_damaged: bool = False
    """Whether that reason also keeps the model from loading."""


class _Tensor(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


class _UnreadError(Exception):
    pass


class _DamagedError(_UnreadError):
    pass


def embedding_rows(model: Model) -> int | None:
    """Returns the number of rows in the input embedding, or None if the weights do not tell."""
    return read_weights(model).input_rows


def classifier_rows(model: Model) -> int | None:
    """Returns the number of labels that the weights have a head for, or None if they do not tell."""
    try:
        return _rows(_tensors(_holder(model)), _CLASSIFIER)
    except _UnreadError:
        return None


def _tensors(model: Model) -> dict[str, _Tensor]:
    return {name: each for file in _files(model) for name, each in _header(model, file).items()}


def read_weights(model: Model) -> Weights:
    model = _holder(model)
    try:
        tensors = _tensors(model)
    except _UnreadError as error:
        return Weights(unread=str(error), is_damaged=isinstance(error, _DamagedError))
    rows = _rows(tensors, _INPUT)
    if rows is None:
        whose = "they hold" if model.has_weights else "the adapter holds"
        return Weights(unread=f"{whose} no single, unpacked embedding under a known name")
    is_tied = model.config_value("tie_word_embeddings") is True
    return Weights(rows, None if is_tied else _rows(tensors, _OUTPUT))


@once
def adapter_shapes(adapter: Model) -> dict[str, list[int]] | None:
    """Returns each tensor's shape, none for pickled weights, and None if the weights cannot be had.

    From the hub, only the file's header is fetched.
    """
    with suppress(_UnreadError):
        return {name: each.shape for file in _files(adapter) for name, each in _header(adapter, file).items()}
    if _ADAPTER not in adapter.weights:
        return None if set(_LOADED_ADAPTERS).isdisjoint(adapter.weights) else {}
    if adapter.hub_id:
        from huggingface_hub import HfApi

        with suppress(Exception):  # The client's errors share no root across its versions.
            read = HfApi().parse_safetensors_file_metadata(
                adapter.hub_id, _ADAPTER, revision=adapter.revision
            )
            return {name: list(each.shape) for name, each in read.tensors.items()}
    return None


def unloadable_adapter(adapter: Model) -> str | None:
    """Says why vLLM finds no weights in an adapter's folder. Those of a hub model are never fetched."""
    if not os.path.isdir(os.path.expanduser(adapter.name)):  # noqa: PTH111, PTH112 (as in `find_model`)
        return None
    name = next((each for each in _LOADED_ADAPTERS if (adapter.folder / each).is_file()), None)
    if name is None:
        return f"the adapter has no {_ADAPTER}"
    try:
        if name == _ADAPTER:
            # A sharded run that saves without gathering its weights leaves such a file.
            is_hollow = all(0 in each.shape for each in _header(adapter, name).values())
            return f"{name} holds no weights" if is_hollow else None
        with (adapter.folder / name).open("rb") as file:
            _refuse_placeholder(name, start := file.read(8))
            return f"{name} is cut short" if start[:2] == b"PK" and not zipfile.is_zipfile(file) else None
    except _UnreadError as error:
        return str(error)
    except OSError as error:
        return f"{name} cannot be opened: {error.strerror}"


def is_same_adapter(one: Model, other: Model) -> bool:
    """vLLM reads only an adapter's config and weights, so a copy of those needs no tokenizer."""
    if one.digests() == other.digests():
        return True
    name = next((each for each in _LOADED_ADAPTERS if (one.folder / each).is_file()), _ADAPTER)
    return not any(
        filecmp.cmpfiles(one.folder, other.folder, [files.ADAPTER_CONFIG, name], shallow=False)[1:]
    )


def file_sizes(model: Model) -> dict[str, int]:
    """Returns the size of each weights file that is there, and of their index."""
    model = _holder(model)
    paths = (model.folder / name for name in (*model.weights, _INDEX))
    return {path.name: path.stat().st_size for path in paths if path.is_file()}


def has_stale_index(model: Model) -> bool:
    """Tells whether an index of shards lies beside weights that were saved as one file."""
    return {_SINGLE, _INDEX} <= file_sizes(model).keys()


def header_digest(path: Path) -> str | None:
    """Digests a safetensors file's header, which the checkpoints of one training share."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            return hashlib.sha256(file.read(length)).hexdigest() if length <= _LONGEST_HEADER else None
    except OSError:
        return None


def configured_rows(model: Model) -> int | None:
    """Returns the `vocab_size` with which these weights are loaded. An adapter's is set by who loads it."""
    model = _holder(model)
    config = model.settings(files.CONFIG)
    inner = config.get("text_config")
    rows = (inner if isinstance(inner, dict) else config).get("vocab_size")
    return rows if type(rows) is int and model.has_weights else None


def misfit_with_config(model: Model, weights: Weights) -> str | None:
    """Says which embedding has another size than `config.json` gives it, if one has."""
    wanted = configured_rows(model)
    may_pad = any(map(_holder(model).config_value, _OWN_PADDING))
    for which, rows in (("input", weights.input_rows), ("output", weights.output_rows)):
        if wanted is None or rows is None:
            continue
        # Llama 3.2 Vision has rows for tokens that it reads and never writes.
        if rows < wanted or (rows > wanted and not may_pad and weights.output_rows != wanted):
            return f"config.json has vocab_size {wanted}, and the {which} embedding has {rows} rows"
    return None


def _holder(model: Model) -> Model:
    """An artifact keeps its tokenizer in a folder beside the weights."""
    host = model.host
    return host if host and not model.weights and host.folder == model.folder.parent else model


def _files(model: Model) -> list[str]:
    """Returns the files that a loader would read."""
    names = [name for name in model.weights if name.endswith(".safetensors")]
    if model.has_weights:
        names = [name for name in names if not files.matches(name, files.ADAPTER_WEIGHTS)]
    # vLLM obeys an index even beside a single file, which transformers would read instead.
    if (model.folder / _INDEX).is_file():
        shards = _shards(model.folder / _INDEX)
        if not shards.isdisjoint(names) or any(name.startswith("model") for name in names):
            return sorted(shards)
    for name in (_SINGLE, _ADAPTER):
        if name in names:
            return [name]
    _refuse_lost_shards(names or model.weights)
    if not names:
        raise _UnreadError("there is no safetensors file")
    return [name for name in names if not files.matches(name, files.MISTRAL_WEIGHTS)] or names


def _refuse_lost_shards(names: Collection[str]) -> None:
    """With no index, the names still tell how many shards were saved."""
    sets = Counter(found.groups() for name in names if (found := _SHARD.fullmatch(name)))
    if sets and all(count < int(total) for (_, total), count in sets.items()):
        (_, total), count = sets.most_common(1)[0]
        raise _DamagedError(f"the folder has {count} of the {int(total)} shards of its weights")


def _shards(index: Path) -> set[str]:
    try:
        with index.open("rb") as file:
            content = file.read(_LONGEST_HEADER)
        _refuse_placeholder(_INDEX, content)
        return set(msgspec.json.decode(content, type=_Index).weight_map.values())
    except OSError as error:
        raise _UnreadError(f"{_INDEX} cannot be opened: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise _DamagedError(f"{_INDEX} is damaged: it is not JSON with a weight_map") from None


def _refuse_placeholder(name: str, start: bytes) -> None:
    if not start or start.startswith(_LFS_POINTER):
        raise _UnreadError(f"{name} is {'a Git LFS pointer' if start else 'empty'}")


def _header(model: Model, name: str) -> dict[str, _Tensor]:
    path = model.folder / name
    if "/" in name:
        raise _UnreadError(f"{_INDEX} names files in another folder")
    if name not in model.weights and not model.hub_id and name.endswith(".safetensors"):
        raise _DamagedError(f"{name} is missing, though {_INDEX} lists it")
    try:
        if not path.is_file():
            raise _UnreadError(f"{name} was not downloaded")
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(8)
            _refuse_placeholder(name, start)
            length = int.from_bytes(start, "little")
            if length > min(size - 8, _LONGEST_HEADER):
                raise _DamagedError(f"{name} is cut short, or is not a safetensors file")
            entries = msgspec.json.decode(file.read(length), type=dict[str, object])
        entries.pop("__metadata__", None)
        tensors = msgspec.convert(entries, dict[str, _Tensor])
    except OSError as error:
        raise _UnreadError(f"{name} cannot be opened: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise _DamagedError(f"{name} has a damaged header") from None
    whole = 8 + length + max((each.data_offsets[1] for each in tensors.values()), default=0)
    if size < whole:
        raise _DamagedError(f"{name} is cut short: it has {size} of {whole} bytes")
    return tensors


def _rows(tensors: dict[str, _Tensor], names: re.Pattern[str]) -> int | None:
    """Quantizers pack a matrix into integers or into one column, whose length is no count of tokens."""
    found = {
        each.shape[0]
        for name, each in tensors.items()
        if names.fullmatch(name) and each.dtype.startswith(("F", "BF")) and len(each.shape) == 2
        if each.shape[1] > 1
    }
    return found.pop() if len(found) == 1 else None
