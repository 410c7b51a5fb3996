"""Text and IDs at the edges: spaces, line ends, special tokens, emoji, broken UTF-8."""

from parity.cases import Batch, Case, Decode, Encode, Pad
from parity.cases.suites.chat import conversations
from parity.cases.suites.suite import Suite, SuiteInputs, unique
from parity.models.spelling import byte_token_ids

TEXTS = (
    "Ship it", "", " ", "  ", " x", "  x", "x ", "x  ", "x  y", " Hello", "\tx", "\t.a", " \t/a", "\n",
    "\nx", "x\n", "\n\n", "\n \n", "a\n  \nb", "\r", "\r\n", "a\r\nb\r\n", "}\r\n\r\n{", "a\u00a0b",
    "\u00a0p", "\u3000l", "a\u2028b\u2029c\u0085d", "\ufeffx", "a\u200bb\u200dc", "\x00",
    "a\x04b\x1b[0m\x1c\x7f", "▁", "a▁b", " ▁ x", "Ġx Ċ", "<0x0A>",
    "Steps:\n\n1. Look",
    "It's lot 7305, isn't it? WE'LL SEE", "it'ſam", "don’t", "1 22 333 4444 55555 1234567890",
    "3.14e-10 -0.5 1,000.00", "٣١٤ ½ ② Ⅷ", "wait , it 's n != 0 .", "...!!! ?? --> ::",
    "HTTPServer camelCase", "def f(x):\n    return {'a': [x]}\n\n\tpass",
    "https://example.org/a/b?c=d#e", "é e\u0301 Å \u212b ﬁ ｆ İ ß", "Привет, мир",
    "你好，世界。", "こんにちは カタカナ", "안녕 \u1112\u1161\u11ab",
    "مرحبا بالعالم",
    "नमस्ते दुनिया", "สวัสดี", "🙂", "a🦜b",
    "👨\u200d👩\u200d👧 🇺🇦 1\ufe0f\u20e3", "\ufffd", "a\ufffdb", "\U0010ffff",
)  # fmt: skip
_SPACE_RUNS = (3, 4, 5, 8, 15, 16, 17, 33, 64, 129)
_AROUND = ("{}", "a{}b", "a {} b", '"a":{},', "{}\nNext", "{} Next", " {}", "{}  ", "{0}{0}", "{0} {0}")
_BROKEN = (
    b"\xf0\x9f\xa6",
    b"\xf0\x9f",
    b"\x80",
    b"\xff",
    b"U\xb1",
    b"\xbf\n",
    b"\n\xf0\x9f",
    b"\xed\xa0\x80",
)


def texts(special: list[str]) -> list[str]:
    spaces = [form.format(" " * run) for run in _SPACE_RUNS for form in ("a{}b", "\n{}1", "a{}")]
    around = [form.format(token) for token in special for form in _AROUND]
    near_misses = [miss for token in special for miss in (token[:-1], token.upper(), token[0] + token)]
    return list(dict.fromkeys([*TEXTS, *spaces, *around, *near_misses]))


def broken_utf8(inputs: SuiteInputs) -> list[list[int]]:
    """Returns runs of byte tokens that are not valid UTF-8."""
    ids = byte_token_ids(inputs.pipeline) if inputs.pipeline else {}
    return [[ids[byte] for byte in run] for run in _BROKEN if set(run) <= ids.keys()]


def suite(inputs: SuiteInputs) -> Suite:
    special = inputs.special_texts()
    cases = inputs.round_trips(texts(special))
    word, emoji, spaced, words = inputs.encode(
        ["ok", "a🦜 雪𠮷", "wait , it 's n != 0 .", "one two three four"]
    )
    beyond = [inputs.facts.size, inputs.facts.size + 5000]
    odd_ids = [
        *(piece for cut in range(1, len(emoji)) for piece in (emoji[:cut], emoji[cut:])),
        *(ids for run in broken_utf8(inputs) for ids in (run, word + run, word + run + word)),
        *(ids for unknown in beyond for ids in ([unknown], [*word, unknown, *word])),
    ]
    cases += [Decode(ids, skip) for ids in odd_ids for skip in (False, True)]
    cases.append(Decode(spaced, clean_up=None))
    cases += [Encode(f"a{token}b", split_special_tokens=True) for token in special]
    cases += [Encode("one two", added, pair="three") for added in (False, True)]
    cases += [Encode("one two three four", added, truncate=max(len(words) - 1, 3)) for added in (False, True)]
    cases += [Batch(["go", "go on then"]), Batch(texts(special))]
    if inputs.facts.roles.keys() & {"pad", "eos"}:
        cases.append(Pad(["go", "go on then"]))
    return Suite(unique(cases))


def reload_suite(inputs: SuiteInputs) -> Suite:
    special = inputs.special_texts(3)
    cases: list[Case] = inputs.round_trips(texts(special))
    if inputs.facts.chat_templates:
        cases += conversations(special)[:7]
    return Suite(unique(cases))
