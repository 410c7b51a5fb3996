"""Streaming decode at every cut between prompt and output, in both of vLLM's detokenizers."""

from parity.cases import Case, Stream
from parity.cases.suites.edge import broken_utf8
from parity.cases.suites.suite import Suite, SuiteInputs, unique

_CUT_TEXTS = (
    "Hello world, again",
    "Hello a🦜 x",
    "雪𠮷 é\n\n  end",
    "My secret is \ufffd world",
    "a  b\r\nc \ufffd",
)
_STOPS = (["o t"], ["three"], ["\n"], ["🦜"], ["absent"], ["absent", "two"])


def suite(inputs: SuiteInputs) -> Suite:
    sequences = inputs.encode(_CUT_TEXTS, True)
    splits = [(ids[:cut], ids[cut:]) for ids in sequences for cut in range(1, len(ids))]
    splits += [(ids[:2], ids[2:end]) for ids in sequences for end in range(3, len(ids))]

    prompt = inputs.encode(["Hello"], True)[0]
    word, counted = inputs.encode(["ok", "one two three\nfour 🦜 five"])
    splits += [(prompt, word + run + tail) for run in broken_utf8(inputs) for tail in ([], word)]
    special = [token.id for token in (*inputs.facts.roles.values(), *inputs.facts.special_tokens[:8])]
    splits += [(prompt, ids) for token in special for ids in ([token, *word], [*word, token, token, *word])]
    splits.append((prompt, [*word, inputs.facts.size + 7, *word]))

    cases: list[Case] = [
        Stream(before, after, skip, slow=slow)
        for slow in (False, True)
        for before, after in splits
        for skip in (True, False)
    ]
    cases += [Stream(prompt, counted, stop=stop, slow=slow) for stop in _STOPS for slow in (False, True)]
    return Suite(unique(cases))
