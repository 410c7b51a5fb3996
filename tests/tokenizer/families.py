"""The pipelines of today's models, for vocabularies that are trained in the tests."""

import base64
import functools
import io

from tokenizers.pre_tokenizers import ByteLevel

from tests.tokenizer.support import added_token, train

_TAIL = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+END"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*END"
    r"|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3 = _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}" + _TAIL
QWEN = _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}" + _TAIL
QWEN_WITH_MARKS = QWEN.replace(r"]?\p{L}+", r"]?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
GPT_OSS = _CASED.replace("END", _CONTRACTION + "?").replace("DIGITS", r"\p{N}{1,3}")
TEKKEN = _CASED.replace("END", "").replace("DIGITS", r"\p{N}")
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def byte_level(add_prefix_space=False, trim_offsets=True, use_regex=True):
    flags = {"add_prefix_space": add_prefix_space, "trim_offsets": trim_offsets, "use_regex": use_regex}
    return {"type": "ByteLevel"} | flags


def split(regex, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def replace(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def metaspace(scheme, split=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def sequence(members, *components):
    return {"type": "Sequence", members: list(components)}


def template(single, pair):
    def piece(name):
        name, _, type_id = name.partition(":")
        return {"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": int(type_id or 0)}}

    tokens = {"<s>": {"ids": [1], "tokens": ["<s>"]}, "two": {"ids": [2, 3], "tokens": ["x", "y"]}}
    return {
        "type": "TemplateProcessing",
        "single": [piece(name) for name in single.split()],
        "pair": [piece(name) for name in pair.split()],
        "special_tokens": {name: {"id": name} | token for name, token in tokens.items()},
    }


def roberta(trim_offsets=True, add_prefix_space=False):
    flags = {"trim_offsets": trim_offsets, "add_prefix_space": add_prefix_space}
    return {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]} | flags


BOS = template("<s> A", "<s> A <s>:1 B:1")
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
UNMARK = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
LEGACY = sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, replace(" ", "▁"))
SPECIAL = [added_token(token, special=True) for token in ("<s>", "</s>", "<|im_end|>")]


def _bytes(*splits, **rest):
    spell = byte_level(use_regex=False)
    pre_tokenizer = sequence("pretokenizers", *splits, spell) if splits else byte_level()
    return {"pre_tokenizer": pre_tokenizer, "decoder": byte_level(), "added_tokens": SPECIAL} | rest


def _fallback(**rest):
    model = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    decoder = sequence("decoders", *UNMARK, STRIP)
    return {"model": model, "decoder": decoder, "post_processor": BOS, "added_tokens": SPECIAL} | rest


FAMILIES = {
    "llama2": _fallback(normalizer=LEGACY),
    "llama2-tuned": _fallback(
        normalizer=LEGACY, added_tokens=[added_token("</s>", normalized=True, special=True)]
    ),
    "mistral": _fallback(pre_tokenizer=metaspace("first")),
    "phi3": _fallback(normalizer=LEGACY, added_tokens=[added_token("<|im_end|>", rstrip=True, special=True)]),
    "gemma": _fallback(
        normalizer=replace(" ", "▁"),
        pre_tokenizer=split("") | {"pattern": {"String": " "}, "behavior": "MergedWithPrevious"},
        decoder=sequence("decoders", *UNMARK),
        added_tokens=[*SPECIAL, added_token("\n"), added_token("\n\n"), added_token("▁▁")],
    ),
    "llama3": _bytes(
        split(LLAMA3),
        model={"ignore_merges": True},
        post_processor=sequence("processors", byte_level(True, False), BOS),
    ),
    "phi4": _bytes(
        split(LLAMA3, "Removed", True), added_tokens=[added_token("</s>", lstrip=True, rstrip=True)]
    ),
    "qwen": _bytes(split(QWEN), normalizer={"type": "NFC"}, post_processor=byte_level(False, False)),
    "qwen3.5": _bytes(split(QWEN_WITH_MARKS), normalizer={"type": "NFC"}),
    "tekken": _bytes(split(TEKKEN), model={"ignore_merges": True}, post_processor=BOS),
    "gpt-oss": _bytes(split(GPT_OSS), model={"ignore_merges": True}),
    "deepseek": _bytes(*map(split, DEEPSEEK), normalizer=sequence("normalizers")),
    "gpt-neox": _bytes(
        normalizer={"type": "NFC"},
        post_processor=byte_level(),
        added_tokens=[*SPECIAL, *(added_token(" " * count, normalized=True) for count in range(24, 1, -1))],
    ),
    "roberta": _bytes(
        pre_tokenizer=byte_level(True),
        post_processor=roberta(True, True),
        added_tokens=[added_token("<mask>", lstrip=True, normalized=True, special=True)],
    ),
    "smollm2": _bytes(
        pre_tokenizer=sequence("pretokenizers", {"type": "Digits", "individual_digits": True}, byte_level())
    ),
}


@functools.cache
def charsmap():
    """SentencePiece's usual table of replacements, as its own trainer writes it."""
    import sentencepiece
    from sentencepiece import sentencepiece_model_pb2

    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b"]), model_writer=written, model_type="char", minloglevel=2
    )
    table = sentencepiece_model_pb2.ModelProto.FromString(
        written.getvalue()
    ).normalizer_spec.precompiled_charsmap
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}


def bert(clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True):
    return {"type": "BertNormalizer"} | locals()


def trained(name):
    document = FAMILIES[name]
    if document.get("model", {}).get("byte_fallback"):
        return train(document, special_tokens=["<unk>", "<s>", "</s>", *BYTE_TOKENS], limit_alphabet=90)
    return train(document, initial_alphabet=ByteLevel.alphabet())
