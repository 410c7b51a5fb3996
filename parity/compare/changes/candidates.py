"""Inputs that should tell two pipelines apart, built from the part in which they differ.

Each part yields batches, the cheapest and most likely first. A candidate proves nothing until the
real readers have been run on it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, product

from parity.cases import Batch, Case, Decode, Encode
from parity.cases.suites import boundaries, edge, vocabulary
from parity.cases.suites.suite import packed
from parity.compare.changes import merges
from parity.compare.changes.patterns import texts_for
from parity.models.pipeline import Pipeline
from parity.models.spelling import byte_token_ids, texts_holding, token_bytes

Batches = Iterator[list[Case]]
_MOST_ENTRIES = 200
_ALPHABET = " \n\r\taAs1.'/é雪"


def _spellings(fragment: bytes, anchor: str) -> list[str]:
    """Returns texts in which these bytes may meet, with and without a dummy prefix before them."""
    texts = list(islice(texts_holding(fragment), 6))
    padded = [form for pad in vocabulary.PADS for form in (pad + "{}", "{}" + pad)]
    bare = [text[1:] for text in texts if text.startswith(" ")]
    anchored = [anchor + text for text in texts if anchor]
    return [*bare, *_in_forms(texts, "{}", "x{}", "\n{}", "{}\n", "0{}0", *padded), *anchored]


def _in_forms(texts: Iterable[str], *forms: str) -> list[str]:
    return [form.replace("{}", text) for text in texts for form in forms]


def _encodes(texts: Iterable[str]) -> list[Case]:
    return [Encode(text) for text in dict.fromkeys(texts)]


def _anchor(pipeline: Pipeline) -> str:
    return str(next(iter(pipeline["added_tokens"]), ""))


def _edge_texts(pipeline: Pipeline) -> list[str]:
    return edge.texts(list(pipeline["added_tokens"])[:4])


def _entry_texts(pipeline: Pipeline) -> list[str]:
    return [next(texts_holding(token_bytes(token, pipeline)), "") for token in pipeline.vocabulary]


def _changed_keys(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    changed = (token for token in {**old, **new} if old.get(token) != new.get(token))
    return sorted(changed)[:_MOST_ENTRIES]


def _vocabulary(old: Pipeline, new: Pipeline) -> Batches:
    tokens = _changed_keys(old.vocabulary, new.vocabulary)
    changed = [(token, side) for token in tokens for side in (old, new) if token in side.vocabulary]
    fragments = (token_bytes(token, side) for token, side in changed)
    yield _encodes(text for fragment in fragments for text in _spellings(fragment, _anchor(old))[:6])
    yield [Decode([side.vocabulary[token]] * count) for token, side in changed for count in (1, 2)]
    yield _encodes(packed(_entry_texts(old), "\n", 400))


def _merges(old: Pipeline, new: Pipeline) -> Batches:
    for fragments in merges.fragments(old, new):
        yield _encodes(text for fragment in fragments for text in _spellings(fragment, _anchor(old)))


def _added_tokens(part: str, old: Pipeline, new: Pipeline) -> Batches:
    tokens = _changed_keys(old[part], new[part])
    if part == "added_flags":
        tokens = [token for token in tokens if token in old[part] and token in new[part]]
    ids = {side["added_tokens"].get(token) for token in tokens for side in (old, new)} - {None}
    yield _encodes(text for token in tokens[:20] for text in (token, *boundaries.neighbourhoods(token)))
    yield [Decode([token], skip) for token in sorted(ids) for skip in (False, True)]
    forms = ("{0}", "a {0} b", "a{0}b", "{1} {0} {1}")
    yield _encodes(form.format(token, _anchor(old)) for token in tokens for form in forms)


def _text_stage(stage: str, old: Pipeline, new: Pipeline) -> Batches:
    ours, theirs = old.steps(stage), new.steps(stage)
    changed = [step for step in ours + theirs if step not in ours or step not in theirs] or ours
    forms = ("{}", "a{}b", "a {} b", "1{}1", ".{}.", "{}{}")
    yield _encodes(_edge_texts(old) + _in_forms(texts_for(changed), *forms))
    if stage == "normalizer":
        yield _encodes(f"a{character}b" for character in _normalized_differently(old, new))
    # A new cut shows only where a merge would have crossed it, so each string meets many neighbours.
    own = set(texts_for(ours)) ^ set(texts_for(theirs))
    strings = [text for each in sorted(own) or texts_for(changed) for text in (each, each.swapcase())]
    entries = _entry_texts(old)
    beside = (text + entry for entry in entries[:3000] for text in dict.fromkeys(strings[:40]))
    yield _encodes(islice(_cut_differently(old, new, beside), 3000))
    short = ("".join(each) for length in (2, 3, 4) for each in product(_ALPHABET, repeat=length))
    # An entry that one side splits and the other does not is the surest sign of a new split.
    for texts in (entries, [boundaries.in_context(each) for each in boundaries.class_edges()], short):
        yield _encodes(_cut_differently(old, new, texts))


def _stages(pipeline: Pipeline) -> Callable[[str], object]:
    normalizer, splitter = pipeline.tokenizer.normalizer, pipeline.tokenizer.pre_tokenizer

    def through(text: str) -> object:
        text = text if normalizer is None else normalizer.normalize_str(text)
        return text if splitter is None else [piece for piece, _ in splitter.pre_tokenize_str(text)]

    return through


def _cut_differently(old: Pipeline, new: Pipeline, texts: Iterable[str]) -> Iterator[str]:
    before, after = _stages(old), _stages(new)
    return islice((text for text in texts if before(text) != after(text)), 20_000)


def _normalized_differently(old: Pipeline, new: Pipeline) -> Iterator[str]:
    before, after = _stages(old.replacing(pre_tokenizer=None)), _stages(new.replacing(pre_tokenizer=None))
    blocks = packed(boundaries.scalars(range(0x110000)), "", 512)
    suspects = chain.from_iterable(block for block in blocks if before(block) != after(block))
    return islice((each for each in suspects if before(f"a{each}b") != after(f"a{each}b")), _MOST_ENTRIES)


def _post_processor(old: Pipeline, new: Pipeline) -> Batches:
    yield [Encode("Hi", True), Encode("Hi"), Encode("one", True, pair="two"), Encode("one", pair="two")]


def _decoder(old: Pipeline, new: Pipeline) -> Batches:
    encode = old.replacing(truncation=None, padding=None).tokenizer.encode_batch_fast
    strings = texts_for(old.steps("decoder") + new.steps("decoder"))
    texts = _edge_texts(old) + _in_forms(strings, "{}", "a{}b", "{}{}{}", " {} ")
    runs = [each.ids for each in encode(texts, add_special_tokens=False)]
    runs.append(list(byte_token_ids(old).values()))
    yield [Decode(ids, skip) for run in runs for ids in (run, run[1:]) for skip in (False, True)]
    yield vocabulary.decode_sweep(max(old.pieces) + 1)
    visible = [text for text in strings if text.strip()]
    holding = [token for token, piece in old.pieces.items() if any(text in piece for text in visible)]
    yield [Decode([token]) for token in holding[:5000]]


def _limits(old: Pipeline, new: Pipeline) -> Batches:
    lengths = [side["truncation"]["max_length"] for side in (old, new) if side["truncation"]]
    yield [Encode("a"), Encode("one two three"), Batch(["go", "go on then"])]
    long_texts = [boundaries.long_text(min(length, 1 << 21)) for length in sorted(lengths)]
    yield _encodes(long_texts)
    yield [Encode(first, pair=second) for text in long_texts for first, second in ((text, "a"), ("a", text))]


def _model_options(old: Pipeline, new: Pipeline) -> Batches:
    doubled = (f"a{chr(byte)}{chr(byte)}b" for byte in range(256))
    yield _encodes([*_edge_texts(old), *doubled, boundaries.long_text(5000)])
    unmerged = (token_bytes(token, old) for token in merges.unreachable_entries(old))
    yield _encodes(text for fragment in islice(unmerged, 600) for text in _spellings(fragment, _anchor(old)))


def candidates(part: str, old: Pipeline, new: Pipeline) -> Batches:
    if part in ("added_tokens", "added_flags"):
        return _added_tokens(part, old, new)
    if part in ("normalizer", "pre_tokenizer"):
        return _text_stage(part, old, new)
    builders = {
        "vocabulary": _vocabulary,
        "merges": _merges,
        "post_processor": _post_processor,
        "decoder": _decoder,
        "truncation": _limits,
        "padding": _limits,
        "model_options": _model_options,
    }
    return builders[part](old, new)
