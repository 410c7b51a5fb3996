"""Hypothesis draws the pipeline as well as the text."""

import functools
import itertools
import random

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel

from parity.errors import InputError
from parity.tokenizer import UnsupportedTokenizerError
from tests.tokenizer import families as f
from tests.tokenizer.support import TEXTS, Pair, added_token, seeded, train

FLAG = st.booleans()
BEHAVIORS = st.sampled_from(["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"])
SCHEMES = st.sampled_from(["always", "first", "never"])
REGEXES = [
    r"\s+",
    r"\d",
    r"[aeiou]+",
    r"\p{P}",
    r"(?<=a)b",
    r" {2,}",
    r"\w+$",
    f.LLAMA3,
    f.QWEN,
    f.TEKKEN,
    f.GPT_OSS,
    *f.DEEPSEEK,
]
STRINGS = st.sampled_from([" ", "a", "the", "▁", "\n", "."])
PATTERNS = st.fixed_dictionaries({"String": STRINGS}) | st.fixed_dictionaries(
    {"Regex": st.sampled_from(REGEXES)}
)
EMPTY_MATCHES = st.sampled_from([{"Regex": r"\b"}, {"Regex": r"a*"}, {"Regex": r"(?=\s)"}, {"String": ""}])


def component(kind, **fields):
    return st.fixed_dictionaries({"type": st.just(kind), **fields})


def stage(members, *components):
    one = st.one_of(components)
    return st.none() | one | st.lists(one, max_size=3).map(lambda some: f.sequence(members, *some))


BYTE_LEVEL = st.builds(f.byte_level, FLAG, FLAG, FLAG)
METASPACE = st.builds(f.metaspace, SCHEMES, FLAG)
REPLACE = component("Replace", pattern=PATTERNS, content=STRINGS | st.just(""))
SPLIT = component("Split", pattern=PATTERNS | EMPTY_MATCHES, behavior=BEHAVIORS, invert=FLAG)
NORMALIZERS = st.just(f.LEGACY) | stage(
    "normalizers",
    *map(component, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "ByteLevel", "Nmt"]),
    st.builds(f.bert, FLAG, FLAG, st.none() | FLAG, FLAG),
    st.builds(f.charsmap),
    component("Strip", strip_left=FLAG, strip_right=FLAG),
    component("Prepend", prepend=STRINGS),
    REPLACE,
)
SPLITS = st.lists(SPLIT, min_size=1, max_size=3)
PRE_TOKENIZERS = st.builds(
    lambda some, last: f.sequence("pretokenizers", *some, last), SPLITS, BYTE_LEVEL
) | stage(
    "pretokenizers",
    BYTE_LEVEL,
    METASPACE,
    SPLIT,
    *map(component, ["Whitespace", "WhitespaceSplit", "BertPreTokenizer"]),
    component("Digits", individual_digits=FLAG),
    component("Punctuation", behavior=BEHAVIORS),
    component("CharDelimiterSplit", delimiter=st.sampled_from(" a中")),
    component("FixedLength", length=st.integers(1, 5)),
)
TEMPLATES = st.sampled_from([f.BOS, f.template("A", "A B:1"), f.template("two:2 A:1 <s>", "B:3 two A <s>:1")])
WRAPPERS = st.builds(f.roberta, FLAG, FLAG) | st.just(
    {"type": "BertProcessing", "cls": ["c", 5], "sep": ["s", 6]}
)
PROCESSORS = (
    st.none()
    | BYTE_LEVEL
    | TEMPLATES
    | WRAPPERS
    | st.tuples(BYTE_LEVEL, TEMPLATES | WRAPPERS)
    .flatmap(st.permutations)
    .map(lambda two: f.sequence("processors", *two))
)
DECODERS = st.sampled_from(
    [f.sequence("decoders", *f.UNMARK), f.sequence("decoders", *f.UNMARK, f.STRIP)]
) | stage(
    "decoders",
    BYTE_LEVEL,
    METASPACE,
    REPLACE,
    *map(component, ["ByteFallback", "Fuse"]),
    component("Strip", content=st.sampled_from(" ▁a"), start=st.integers(0, 2), stop=st.integers(0, 1)),
    component("BPEDecoder", suffix=st.just("</w>")),
    component("WordPiece", prefix=st.sampled_from(["##", "", "▁"]), cleanup=FLAG),
)
ADDED = st.lists(
    st.builds(
        added_token,
        st.sampled_from(
            ["<s>", "</s>", "<mask>", "the", "ing", " token", "    ", "\n", "é", "ST", "中文", "'s"]
        ),
        **dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], FLAG),
    ),
    max_size=4,
    unique_by=lambda token: token["content"],
)


@functools.cache
def vocabulary(kind):
    if kind == "WordPiece":
        tokens = dict.fromkeys(token.removesuffix("</w>") for token in vocabulary("affixes")["vocab"])
        return {"type": kind, "unk_token": "<unk>", "vocab": {token: n for n, token in enumerate(tokens)}}
    if kind == "Unigram":
        # Few distinct scores, so that there are many ties.
        rng = random.Random(0)
        scored = [[token, -rng.randrange(1, 9) / 3] for token in vocabulary("some fallback")["vocab"]]
        return {"type": kind, "vocab": scored}
    fallback = {"special_tokens": ["<unk>", *f.BYTE_TOKENS], "limit_alphabet": 70}
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    pre_tokenizer, options = {
        "bytes": (f.byte_level(), {"special_tokens": ["<unk>"], "initial_alphabet": ByteLevel.alphabet()}),
        "some bytes": (f.byte_level(), {"special_tokens": ["<unk>"], "limit_alphabet": 100}),
        "marked": (f.metaspace("always"), fallback),
        "some fallback": (
            f.metaspace("always"),
            fallback | {"special_tokens": ["<unk>", *f.BYTE_TOKENS[:200]]},
        ),
        "affixes": ({"type": "Whitespace"}, fallback | affixes),
    }[kind]
    return train({"pre_tokenizer": pre_tokenizer}, size=650, **options)["model"]


MODELS = st.builds(
    lambda kind, **options: (kind, options),
    st.sampled_from(["bytes", "some bytes", "marked", "some fallback", "affixes"]),
    unk_token=st.sampled_from([None, "<unk>"]),
    fuse_unk=FLAG,
    byte_fallback=FLAG,
    ignore_merges=FLAG,
)
OTHER_MODELS = st.tuples(
    st.just("WordPiece"),
    st.fixed_dictionaries(
        {
            "continuing_subword_prefix": st.sampled_from(["##", "##", "", "a", "@@"]),
            "max_input_chars_per_word": st.sampled_from([0, 3, 100, 100]),
        }
    ),
) | st.tuples(
    st.just("Unigram"), st.fixed_dictionaries({"unk_id": st.sampled_from([0, 0, 250]), "byte_fallback": FLAG})
)
# Those that the fast path takes, for WordPiece and Unigram.
USUAL_PRE_TOKENIZERS = (
    METASPACE
    | st.sampled_from(["BertPreTokenizer", "Whitespace"]).flatmap(component)
    | st.builds(f.sequence, st.just("pretokenizers"), component("WhitespaceSplit"), METASPACE)
)


def build(model, **parts):
    kind, options = model
    try:
        return Pair({"model": vocabulary(kind) | options, **parts})
    except UnsupportedTokenizerError as error:
        assert "normalizes to nothing" in str(error) or "a second added token" in str(error)
        reject()


def unless_the_reference_panics(compare, *args, **options):
    try:
        compare(*args, **options)
    except BaseException as error:
        if isinstance(error, reference_panic()):
            reject()
        raise


@functools.cache
def reference_panic():
    """Each extension module has a PanicException class of its own."""
    import tokenizers

    try:
        tokenizers.decoders.Strip("a", 0, 1).decode([""])
    except BaseException as error:
        return type(error)
    return ()


@seeded(1800)
@given(
    st.tuples(MODELS, PRE_TOKENIZERS) | st.tuples(OTHER_MODELS, PRE_TOKENIZERS | USUAL_PRE_TOKENIZERS),
    NORMALIZERS,
    PROCESSORS,
    ADDED,
    st.lists(TEXTS, min_size=1, max_size=3),
    FLAG,
)
@pytest.mark.slow
def test_encoding(splitting, normalizer, processor, added, texts, split_special):
    model, pre_tokenizer = splitting
    pair = build(
        model,
        normalizer=normalizer,
        pre_tokenizer=pre_tokenizer,
        post_processor=processor,
        added_tokens=added,
    )
    texts.append("".join(f"{text[:2]} {token['content']}{text[-2:]}" for text in texts for token in added))
    unless_the_reference_panics(pair.assert_same_ids, texts, add_special_tokens=True)
    pair.reference.encode_special_tokens = split_special
    unless_the_reference_panics(pair.assert_same_encodings, texts)


@seeded(500)
@given(
    MODELS | OTHER_MODELS,
    NORMALIZERS,
    DECODERS,
    ADDED,
    st.lists(st.integers(0, 660), min_size=1, max_size=12),
    st.integers(0, 4),
)
@pytest.mark.slow
def test_decoding(model, normalizer, decoder, added, ids, prompt_length):
    pair = build(model, normalizer=normalizer, decoder=decoder, added_tokens=added)
    ids += [pair.reference.token_to_id(token["content"]) for token in added] + ids[:1]
    unless_the_reference_panics(pair.assert_same_text, [ids])
    unless_the_reference_panics(pair.assert_same_stream, ids[:prompt_length], ids[prompt_length:])


SIDES = st.sampled_from(["Left", "Right"])
TRUNCATIONS = st.fixed_dictionaries(
    {
        "direction": SIDES,
        "max_length": st.integers(0, 24),
        "stride": st.sampled_from([0, 0, 1, 3]),
        "strategy": st.sampled_from(["LongestFirst", "LongestFirst", "OnlyFirst", "OnlySecond"]),
    }
)
PADDINGS = st.fixed_dictionaries(
    {
        "strategy": st.just("BatchLongest") | st.fixed_dictionaries({"Fixed": st.integers(0, 30)}),
        "direction": SIDES,
        "pad_to_multiple_of": st.sampled_from([None, 0, 8]),
        "pad_id": st.sampled_from([0, 99_999]),
        "pad_type_id": st.integers(0, 2),
        "pad_token": st.just("<pad>"),
    }
)
SHORT = TEXTS.map(lambda text: text[:12])


@seeded(700)
@given(
    PROCESSORS,
    st.none() | TRUNCATIONS,
    st.none() | PADDINGS,
    st.lists(SHORT, min_size=2, max_size=3),
    FLAG,
    FLAG,
    FLAG,
)
@pytest.mark.slow
def test_truncation_padding_pairs_and_words(processor, truncation, padding, texts, add_special, pairs, words):
    model = ("bytes", {})
    pair = build(
        model, pre_tokenizer=f.byte_level(), post_processor=processor, truncation=truncation, padding=padding
    )
    inputs = [text.split("e") for text in texts] if words else texts
    inputs = list(itertools.pairwise(inputs)) if pairs else inputs
    options = {"add_special_tokens": add_special, "is_pretokenized": words}
    try:
        pair.reference.encode_batch(inputs, **options)
    except BaseException:
        with pytest.raises(InputError, match="Truncation error"):
            pair.backend.encode_batch(inputs, **options)
        return
    pair.assert_same_encodings(inputs, **options)
    if not pairs and not words:
        pair.assert_same_ids(texts, add_special)
