"""Migrates a legacy `.pkl`: a pickled dict of `merges`, `vocab` and `version`."""

from parity._native import BpeModel, MalformedError
from parity.errors import InputError
from parity.training.plain_pickle import read_plain_pickle

_VERSION = 10


def is_pickle(content: bytes) -> bool:
    """Returns whether a file is a pickle, by the mark of protocol 2 and later, or else by a dict's start."""
    return content.startswith((b"\x80", b"}", b"(d"))


def migrate(content: bytes) -> BpeModel:
    state = read_plain_pickle(content)
    if not isinstance(state, dict) or not all(
        isinstance(state.get(key), dict) for key in ("merges", "vocab")
    ):
        raise InputError(
            "This pickle is not a tokenizer: it lacks the dicts `merges` and `vocab`. Check the path."
        )
    if state.get("version") != _VERSION:
        raise InputError(
            f"The pickle's `version` is not {_VERSION}, the only one that is known. Train again."
        )
    try:
        model = BpeModel("default", [], _in_order(state["merges"]))
        _check_vocab(model, state["vocab"])
    except MalformedError as error:  # Any other error is a limit, whose message already gives the fix.
        raise InputError(f"The tokenizer is damaged: {error}. Copy or save it again.") from None
    return model


def _in_order(merges: dict[object, object]) -> list[tuple[int, int]]:
    pairs = {new_id: pair for pair, new_id in merges.items() if type(new_id) is int}
    ordered = []
    for new_id in range(256, 256 + len(merges)):
        match pairs.get(new_id):
            case (int(left), int(right)) if 0 <= left < new_id and 0 <= right < new_id:
                ordered.append((left, right))
            case _:
                raise MalformedError(f"no merge makes token {new_id} from two earlier ones")
    return ordered


def _check_vocab(model: BpeModel, vocab: dict[object, object]) -> None:
    for token_id in range(model.vocab_size):
        if vocab.get(token_id) != model.decode_bytes([token_id], True):
            raise MalformedError(f"`vocab` and `merges` disagree on token {token_id}")
    if len(vocab) > model.vocab_size:
        raise MalformedError(f"`vocab` has {len(vocab)} tokens, and `merges` makes {model.vocab_size}")
