"""Probes that make the reference produce every vocabulary entry and fire every live merge.

Nothing is assumed about what a probe does. Each round is run, and what it missed is tried again
in other surroundings, so the coverage that a report states is measured.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from parity.cases import Case, Decode, Encode, Stream
from parity.cases.suites.suite import Coverage, Suite, SuiteInputs, packed
from parity.models.pipeline import Pipeline
from parity.models.spelling import texts_holding, token_bytes

# Rare characters of each class (letter, symbol, number, space) that seldom merge with a neighbour.
PADS = ("ꙮ", "\x01", "꣓", "\u1680\u1680", "\n", "\r", "Q", "~", "q")
_SEPARATORS = ("\n", "0", "\x01", "ꙮ")
_NO_ENTRY = "\0"
_PER_CASE = 400
_FEW, _MANY = 1500, 50_000
_SPELLINGS = 6


def live_tokens(pipeline: Pipeline) -> set[int]:
    """Returns the entries that merging can produce, each by exactly one merge.

    Wherever a token forms, no merge crossed its edges, so it forms in the same way when alone.
    """
    options = pipeline["model_options"]
    if options.get("type") != "BPE":
        return set()
    skip = len(options.get("continuing_subword_prefix") or "")
    products = {left + right[skip:] for left, right in pipeline["merges"]} & pipeline.vocabulary.keys()
    if not skip and not options.get("end_of_word_suffix"):
        # A character that the model drops keeps it from looking the word up whole, with no second model.
        has_fallback = options.get("unk_token") is not None or options.get("byte_fallback")
        end = "" if has_fallback or _NO_ENTRY in "".join(pipeline.vocabulary) else _NO_ENTRY
        model = (pipeline if end else pipeline.by_merging()).tokenizer.model
        products = {token for token in products if len(model.tokenize(token + end)) == 1}
    return {pipeline.vocabulary[token] for token in products}


class _Sweep:
    def __init__(self, pipeline: Pipeline) -> None:
        self.tokenizer = pipeline.replacing(truncation=None, padding=None).tokenizer
        self.whole_words = bool(pipeline["model_options"].get("ignore_merges"))
        self.spellings = {
            token_id: spellings
            for token, token_id in sorted(pipeline.vocabulary.items(), key=lambda entry: entry[1])
            if (spellings := list(islice(texts_holding(token_bytes(token, pipeline)), _SPELLINGS)))
        }
        self.texts: list[str] = []
        self.seen: set[int] = set()
        self.merged: set[int] = set()
        """The IDs that were seen as the result of merging, and not of looking up a whole word."""

    def run(self, missing: set[int], form: str, separator: str, turn: int, want_merged: bool) -> None:
        before, after = form.split("{}")
        spellings = [options for token_id, options in self.spellings.items() if token_id in missing]
        probes = [before + options[turn % len(options)] + after for options in spellings]
        texts = _packed(probes, separator)
        by_word = want_merged and self.whole_words
        encode = self.tokenizer.encode_batch if by_word else self.tokenizer.encode_batch_fast
        for text, encoding in zip(texts, encode(texts, add_special_tokens=False), strict=True):
            ids = encoding.ids
            merged = set(_sharing_a_word(ids, encoding.word_ids) if by_word else ids)
            if not missing.isdisjoint(merged):
                self.texts.append(text)
                self.seen.update(ids)
                if by_word or not self.whole_words:
                    self.merged |= merged

    def run_added(self, added: dict[str, int]) -> None:
        texts, ids = packed(list(added), " ", _PER_CASE), set(added.values())
        self.texts += texts
        for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False):
            self.seen |= ids.intersection(encoding.ids)


def _packed(probes: list[str], separator: str) -> list[str]:
    if len(probes) <= _MANY:
        return packed(probes, separator, _PER_CASE if len(probes) > _FEW else _PER_CASE // 10)
    # A word with its space needs no separator, which spares every backend a fifth of this suite's time.
    words = dict.fromkeys(each for each in probes if each.startswith(" ") and each[1:].isalpha())
    others = [each for each in probes if each not in words]
    return packed(list(words), "", _PER_CASE) + packed(others, separator, _PER_CASE)


def _sharing_a_word(ids: list[int], words: list[int]) -> Iterator[int]:
    edged = [None, *words, None]
    for token, before, word, after in zip(ids, edged, words, edged[2:], strict=False):
        if word in (before, after):
            yield token


def sweep(pipeline: Pipeline) -> tuple[list[str], Coverage]:
    state, live = _Sweep(pipeline), live_tokens(pipeline)
    for turn in range(_SPELLINGS):
        separator = _SEPARATORS[turn % len(_SEPARATORS)]
        state.run(state.spellings.keys() - state.seen, "{}", separator, turn, want_merged=False)
    # A run of whitespace gives its last character to the next word.
    state.run(state.spellings.keys() - state.seen, "{} ", "x", 0, want_merged=False)
    forms = [form for pad in PADS for form in ("{}" + pad, pad + "{}")]
    for turn, form in enumerate(forms):
        state.run(live - state.merged, form, _SEPARATORS[turn // 2 % 2], turn // 2, want_merged=True)
    state.run_added(pipeline["added_tokens"])
    fired = live & state.merged
    return state.texts, Coverage(
        len(pipeline.pieces), len(state.seen), len(pipeline["merges"]), len(live), len(fired)
    )


def decode_sweep(size: int) -> list[Case]:
    return [Decode(list(range(start, min(start + _PER_CASE, size)))) for start in range(0, size, _PER_CASE)]


def suite(inputs: SuiteInputs) -> Suite:
    cases = decode_sweep(inputs.facts.size)
    if inputs.pipeline is None:
        return Suite(cases)
    decided_by, make = ("vocabulary", inputs.pipeline.digests), partial(sweep, inputs.pipeline)
    texts, coverage = inputs.cached(decided_by, tuple[list[str], Coverage], make, ["tokenizers"])
    for ids in inputs.encode(texts[:: len(texts) // 4 + 1]):
        cases += [Decode(ids, True), Stream([], ids)]
    return Suite([*map(Encode, texts), *cases], coverage=coverage)
