"""Chats with images of many sizes, orientations and places. The images are drawn here."""

from parity.cases import Chat
from parity.cases.suites.chat import BRIEF, REPLY, TOOLS, parts, user
from parity.cases.suites.suite import Suite, SuiteInputs, unique
from parity.data.images import DATASETS, OPENED_BY, PILLOW, drawn, speckled
from parity.models import Facts, Model
from parity.models.files import PROCESSOR_CONFIG

_SIZES = ((400, 100), (100, 400), (640, 480), (17, 13), (1025, 255), (3000, 500), (4032, 3024))
"""These lie below a processor's least size, off its patches and tiles, and past its greatest size.

A limit on the pixels may show only on the last, which is a phone's photo.
"""
_MORE_SIZES = ((512, 512), (513, 511), (1, 1), (2048, 30), (1080, 1920))
_QUARTER_TURN, _MIRRORED = 6, 2


def _config_id(model: Model, kind: str) -> int | None:
    stated = (model.configured.config_value(f"{kind}_token_{key}") for key in ("id", "index"))
    return next((each for each in stated if type(each) is int), None)


def image_token(model: Model) -> int | None:
    """Returns the ID whose embedding the model replaces by a piece of an image."""
    return _config_id(model, "image")


def has_processor(model: Model) -> bool:
    return any(name.endswith(PROCESSOR_CONFIG) for each in (model, model.configured) for name in each.files)


def other_media_tokens(model: Model) -> set[int]:
    return {each for kind in ("audio", "video") if (each := _config_id(model, kind)) is not None}


def conversations(facts: Facts, model: Model | None, is_full: bool = False) -> list[Chat]:
    (question,), wide, tall = parts("What is this?"), drawn(400, 100), drawn(100, 400)
    turned, clear = drawn(400, 100, _QUARTER_TURN), drawn(400, 100, is_transparent=True)
    images = [
        *(drawn(*size) for size in _SIZES + _MORE_SIZES * is_full),
        speckled(211, 97),
        *(turned, turned | {OPENED_BY: PILLOW}, drawn(400, 100, _MIRRORED)),
        *(clear, clear | {OPENED_BY: DATASETS}),
    ]
    tags = [each.content for each in facts.added_tokens if model and each.id == image_token(model)]
    return [
        *(Chat([user([image, question])]) for image in images),
        Chat([user([question, wide])]),
        Chat([user([wide, tall, question])]),
        Chat([BRIEF, user([wide, question]), REPLY, user([question, tall, *parts("And this?")])]),
        Chat([user([wide, question])], tools=TOOLS),
        *(Chat([user([*parts(f"Is {tag} a tag?"), wide])]) for tag in tags),
    ]


def suite(inputs: SuiteInputs) -> Suite:
    if not inputs.facts.chat_templates:
        return Suite([], note="the model has no chat template")
    chats = conversations(inputs.facts, inputs.model, inputs.depth == "full")
    return Suite([*chats], controls=unique(chat.without_images() for chat in chats))
