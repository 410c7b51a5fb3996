"""What the kinds of data and the explanations need to know about a chat's images."""

from collections.abc import Sequence
from itertools import pairwise

from parity.backends import Side
from parity.cases import Answer, Message
from parity.cases.operations.chat import WITH_IMAGES
from parity.data.images import NOT_READ, is_image, media_in, why_not_read
from parity.models import Model
from parity.models.files import PROCESSOR_CONFIG, TOKENIZER_CONFIG
from parity.sequences import first_difference

NOT_COMPARED = NOT_READ | {
    "no-images": "a chat holds an image, and the model or the reference takes none",
    "image-ids": "an image's size cannot be read back from its IDs. Keep `messages` and `images` beside them",
}
_MOST_TOKENS_BETWEEN_TILES = 4


def gap_in(messages: Sequence[Message], reference: Side) -> str | None:
    """Returns the key in `NOT_COMPARED` that says why a chat cannot be compared, if that is so."""
    if not any(media_in(messages)):
        return None
    is_refused = WITH_IMAGES not in reference.operations and any(map(is_image, media_in(messages)))
    return why_not_read(messages) or ("no-images" if is_refused else None)


def tokenizers_template(model: Model) -> str | None:
    """Returns the tokenizer's own chat template, where a processor has one that takes its place."""
    if not any(
        model.settings(name).get("chat_template") for name in ("chat_template.json", PROCESSOR_CONFIG)
    ):
        return None
    if (name := "chat_template.jinja") in model.files:
        return (model.folder / name).read_text("utf-8", "replace")
    inline = model.settings(TOKENIZER_CONFIG).get("chat_template")
    return inline if isinstance(inline, str) else None


def differ_in_images(expected: Answer, ids: list[int]) -> bool:
    """Tells whether these IDs have more or fewer image tokens, or another layout of tiles."""
    spans = (expected.images or {}).get("spans")
    if not (spans and expected.ids):
        return False
    token, at = expected.ids[int(spans[0][0])], first_difference(expected.ids, ids)
    return expected.ids.count(token) != ids.count(token) or any(
        end <= at < start <= end + _MOST_TOKENS_BETWEEN_TILES for (_, end), (start, _) in pairwise(spans)
    )
