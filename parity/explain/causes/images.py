"""Causes in how an image is opened and processed. The chat's text has been ruled out before."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from parity.cases import Chat
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.compare.images import differ_in_images, tokenizers_template
from parity.data.images import DATASETS, OPENED_BY, PILLOW, media_in
from parity.explain.causes import serving, templates
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.memo import once
from parity.models import Model
from parity.models.editing import FolderEdit
from parity.models.files import PREPROCESSOR_CONFIG, PROCESSOR_CONFIG

_STAGE = "image processor"
_FILES = (PREPROCESSOR_CONFIG, PROCESSOR_CONFIG)
_LIMIT = "--limit-mm-per-prompt"
_SHOWS = {
    "refused": "one of {both} refuses a chat with an image",
    "tokens": "{both} turn an image into other tokens",
    "spans": "{both} give the same IDs, and put the image's embeddings at other positions",
    "tiles": "{both} give the same IDs, and cut the image into other tiles",
    "pixels": "{both} give the same IDs, and other pixels",
    "sharpness": "{both} give the same IDs, and resize or scale the pixels differently",
}
_OTHER_TOKEN = Diagnosis(
    Cause.IMAGE_PROCESSING,
    "the image token that config.json names is not the one that the processor writes for an image",
    _STAGE,
    key="image-token",
    fix="Set image_token_id in config.json to the ID of the processor's image token.",
)
LOGGED = Diagnosis(
    Cause.IMAGE_PROCESSING,
    "the server turned an image into other tokens than the model's processor does",
    _STAGE,
    fix="Serve the processor's files that training used, and check the server's --mm-processor-kwargs.",
)


def explain_opening(comparison: Comparison, chat: Chat) -> tuple[Diagnosis, Chat] | None:
    """Returns a diagnosis if training opens an image otherwise than vLLM, and the chat without that."""
    alike, pair = chat.with_images_opened_by(DATASETS), comparison.pair
    trainers = [side for side in (pair.reference, pair.other) if not side.traits.has_request_layer]
    if len(trainers) != 1 or not trainers[0].can(alike):
        return None
    if trainers[0].ask(alike).agrees_with(trainers[0].ask(chat)):
        return None
    if any(part.get(OPENED_BY) == PILLOW for part in media_in(chat.messages)):
        key, change = "orientation", "the image turned upright"
        summary = "{server} turns a photo by its EXIF orientation, and Pillow's `Image.open` does not"
        fix = "Open training images with `datasets`, or pass them through `ImageOps.exif_transpose`."
    else:
        key, change = "transparency", "the transparency left to the processor"
        summary = '{server} puts a transparent image on white, and `load_image` or `convert("RGB")` does not'
        fix = "Put such images on white before training, or give the processor the opened RGBA image."
    proof = f"with {change}, {{both}} agree" if pair.agrees_on(alike) else None
    return Diagnosis(Cause.IMAGE_LOADING, summary, "image loading", proof, key, fix, by_design=True), alike


def explain_tools(comparison: Comparison, chat: Chat) -> Diagnosis | None:
    """vLLM takes the processor's template only for a request with no tools."""
    if not (chat.tools and chat.template is None and comparison.is_served and comparison.reference.model):
        return None
    if (template := tokenizers_template(comparison.reference.model)) is None:
        return None
    with_theirs, served = replace(chat, template=template, route="default"), comparison.other.ask(chat)
    if served.ids is None or not comparison.reference.can(with_theirs):
        return None
    asked = with_theirs, replace(with_theirs, template=None)
    cured, before = (each.ids for each in comparison.reference.answer(asked))
    if cured != served.ids or cured == before:
        return None
    return Diagnosis(
        Cause.TEMPLATE_SOURCE,
        "for a request with tools vLLM takes the tokenizer's chat template, which is not the processor's",
        "chat template",
        "with the tokenizer's template {both} agree",
        "processor-with-tools",
        "Save the processor again, so that chat_template.jinja holds the one template of both.",
        by_design=True,
    )


def explain(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    expected, actual = mismatch.expected, mismatch.actual
    if found := next(_proven(comparison, mismatch, chat), None) or explain_tools(comparison, chat):
        return [found]
    if by_flags := serving.explain_by_flags(comparison, comparison.pair, chat):
        return by_flags
    if None not in (expected.text, actual.text) and expected.text != actual.text:
        summary = "{both} render a chat with an image differently"
        unproven = Diagnosis(Cause.TEMPLATE_RENDERER, summary, "chat template", key="image")
        return [templates.explain_by_template(comparison, mismatch, chat) or unproven]
    shown = _what_differs(mismatch)
    if shown == "spans" and not all((each.images or {})["spans"] for each in (expected, actual)):
        return [_OTHER_TOKEN]
    if shown == "tokens" and expected.images and not differ_in_images(expected, actual.ids or []):
        summary = "{both} give other IDs around an image, and the same without it"
        return [Diagnosis(Cause.TEMPLATE_RENDERER, summary, "chat template", key="around-image")]
    return [Diagnosis(Cause.IMAGE_PROCESSING, _SHOWS[shown], _STAGE, key=shown)]


def _what_differs(mismatch: Mismatch) -> str:
    expected, actual = mismatch.expected, mismatch.actual
    if expected.ids != actual.ids:
        return "refused" if None in (expected.ids, actual.ids) else "tokens"
    return expected.other_images(actual) or "tokens"


def _proven(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> Iterator[Diagnosis]:
    pair, model, base = comparison.pair, comparison.other.model, comparison.reference.model
    if (untyped := _without_tags(chat, list(comparison.special_ids()))) != chat and pair.agrees_on(untyped):
        yield Diagnosis(
            Cause.SPECIAL_TEXT_IN_CONTENT,
            "the text holds the image's own tag, and {both} do not put the image in the same place",
            _STAGE,
            "without that tag {both} agree",
            "image-tag",
            "Take the tag out of the text. The chat template writes one for each image.",
            by_design=True,
        )
    if mismatch.actual.is_refusal:
        yield from _of_limits(comparison, mismatch, chat)
    if model is None or base is None:
        return
    old, new = _settings(base), _settings(model)
    if keys := sorted(key for key in old.keys() & new.keys() if old[key] != new[key]):
        files = tuple((name, base.folder / name if name in base.files else None) for name in _FILES)
        if (other := comparison.edited(pair.other, FolderEdit(files))) and Pair(
            pair.reference, other
        ).agrees_on(chat):
            changes = "; ".join(f"{key} was {_json(old[key])}, and is {_json(new[key])}" for key in keys)
            proof = "with the baseline's processor {both} agree"
            yield Diagnosis(
                Cause.IMAGE_PROCESSING, f"the processor changed: {changes}", _STAGE, proof, "changed"
            )
    if comparison.is_served and new.get("do_resize") is False:
        edit = _with_resizing(comparison, model)
        sides = [comparison.edited(side, edit) for side in (pair.reference, pair.other)]
        if sides[0] and sides[1] and Pair(sides[0], sides[1]).agrees_on(chat):
            yield Diagnosis(
                Cause.IMAGE_PROCESSING,
                "the processor has do_resize off, and {server} counts an image's tokens as if it were on",
                _STAGE,
                "with do_resize on, {both} agree",
                "do_resize",
                "Train with do_resize on, and set the processor's `size` instead.",
            )


def _of_limits(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> Iterator[Diagnosis]:
    """A limit that the user set turns a request down in the open, so only their own chats must fit it."""
    flags, context = comparison.serve_flags(), comparison.other.info.context
    if context and len(mismatch.expected.ids or ()) >= context:
        summary = "with its images, the chat is longer than the context of {other}"
        fix = "Raise --max-model-len, or make the processor's images smaller in training and serving."
        yield Diagnosis(Cause.INPUT_HANDLING, summary, "length", None, "image-context", fix, by_design=True)
    if limits := [flag for flag in flags.significant if flag.startswith(_LIMIT)]:
        other = comparison.restarted(replace(comparison.options, serve_args=flags.without(limits).words()))
        if other and not other.ask(chat).is_refusal:
            summary, proof = f"{_LIMIT} allows fewer images than the chat has", "without it the chat is taken"
            yield Diagnosis(
                Cause.INPUT_HANDLING, summary, "request", proof, _LIMIT, "Raise it.", by_design=True
            )


def _without_tags(chat: Chat, tags: list[str]) -> Chat:
    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        if isinstance(value, dict):
            return value | {key: cleaned(value[key]) for key in ("content", "text") if key in value}
        for tag in tags if isinstance(value, str) else ():
            value = value.replace(tag, "")
        return value

    return replace(chat, messages=cleaned(chat.messages))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _settings(model: Model) -> dict[str, Any]:
    """transformers 5 saves the image processor's settings inside the processor's, and reads those first."""
    own = dict(model.settings(PROCESSOR_CONFIG))
    nested = own.pop("image_processor", None)
    return (nested if isinstance(nested, dict) else model.settings(PREPROCESSOR_CONFIG)) | own


@once
def _with_resizing(comparison: Comparison, model: Model) -> FolderEdit:
    name, settings = PREPROCESSOR_CONFIG, model.settings(PREPROCESSOR_CONFIG) | {"do_resize": True}
    if isinstance(nested := model.settings(PROCESSOR_CONFIG).get("image_processor"), dict):
        name = PROCESSOR_CONFIG
        settings = model.settings(name) | {"image_processor": nested | {"do_resize": True}}
    file = comparison.pool.new_folder() / name
    file.write_text(_json(settings), encoding="utf-8")
    return FolderEdit(((name, file),))
