"""Directed probes at the places where a tokenizer changes its mind."""

from collections.abc import Iterable
from functools import cache
from itertools import chain

from parity.cases import Case, Decode, Encode, Stream
from parity.cases.suites.suite import Suite, SuiteInputs, packed, unique

_LEFT = ("", "a", "a ", "a  ", "\n", "1", ".")
_RIGHT = ("", "b", " b", "  b", "\n", "1", ",")
_PROPERTIES = ("Lu", "Ll", "Lt", "Lm", "Lo", "M", "Nd", "N", "P", "S", "Cc", "Cf", "Cn", "Han")
_CLASSES = (*(rf"\p{{{name}}}" for name in _PROPERTIES), r"\s", r"\w")
_SURROGATES = range(0xD800, 0xE000)
# Unicode assigns in blocks of 16, so this stride meets every script that a later version adds.
_BLOCK = 16
_USED_PLANES = (range(0x34000), range(0xE0000, 0xE0200))
_USUAL_LIMITS = (512, 4096, 32768)


def neighbourhoods(token: str) -> list[str]:
    return [left + token + right for left in _LEFT for right in _RIGHT] + [token + token, token.swapcase()]


def added_token_suite(inputs: SuiteInputs) -> Suite:
    tokens = inputs.facts.added_tokens
    if not tokens:
        return Suite([], note="the model has no added tokens")
    prompt, word = inputs.encode(["Hello", "ok"])
    cases: list[Case] = []
    for token in tokens:
        # Alone for the two ends of the text; joined for the neighbourhoods inside it.
        inside = " | ".join(f"x{probe}y" for probe in neighbourhoods(token.content)[:: len(_RIGHT) + 1])
        cases += [Encode(token.content), Encode(f"{token.content} {inside} {token.content}")]
    for text in inputs.special_texts(12):
        cases += map(Encode, neighbourhoods(text))
    for start in range(0, len(tokens), 16):
        ids = [each for token in tokens[start : start + 16] for each in (token.id, *word)]
        for skip in (False, True):
            cases += [Decode(ids, skip), Stream(prompt, ids, skip)]
    return Suite(unique(cases))


def scalars(points: Iterable[int]) -> list[str]:
    return [chr(point) for point in points if 0 <= point <= 0x10FFFF and point not in _SURROGATES]


def in_context(character: str) -> str:
    """Returns a text whose IDs show whether a character counts as a letter, a number, a space or none."""
    return f"{character}'s {character}123 a{character}b .{character}."


@cache
def class_edges() -> list[str]:
    """Returns the characters on both sides of every class boundary in the reference's regex engine."""
    from tokenizers import Regex, normalizers

    characters = "".join(scalars(chain(*_USED_PLANES)))
    points = {*range(0x300), *range(0, 0x20000, _BLOCK), *range(0x20000, 0x34000, _BLOCK**2), 0x10FFFF}
    for name in _CLASSES:
        insides_of_runs = "|".join(f"(?<={each}){each}+(?={each})" for each in (name, f"[^{name}]"))
        points |= set(map(ord, normalizers.Replace(Regex(insides_of_runs), "").normalize_str(characters)))
    return scalars(sorted(points))


def unicode_suite(inputs: SuiteInputs) -> Suite:
    edges = inputs.cached("class edges", list[str], class_edges, ["tokenizers"])
    characters = scalars(range(0x110000)) if inputs.depth == "full" else edges
    texts = packed([in_context(character) for character in characters], "\n", 64)
    cases: list[Case] = list(map(Encode, texts))
    for ids in inputs.encode(packed(edges[::8], " ", 64)):
        cases += [Decode(ids), Decode(ids, True), Stream([], ids)]
    return Suite(cases)


def long_text(tokens: int) -> str:
    """Returns a text of at least this many tokens, in any vocabulary that has no entry of two words."""
    return " ".join(("tide", "of", "the", "day")[count % 4] for count in range(tokens + 8))


def long_suite(inputs: SuiteInputs) -> Suite:
    limits = (*_USUAL_LIMITS, 131072) if inputs.depth == "full" else _USUAL_LIMITS
    texts = [*map(long_text, limits), "a" * 5000, " " * 5000 + "x", "7" * 5000, "雪" * 2000, "\n" * 2000]
    cases: list[Case] = [Encode(text, True) for text in texts]
    encoded = inputs.encode(texts, True)
    cases += [Decode(ids, skip) for ids in encoded for skip in (False, True)]
    return Suite([*cases, Stream(encoded[1], encoded[0])])
