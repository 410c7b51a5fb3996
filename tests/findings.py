"""Shorthand for what tests ask of a report, and a backend that can be given a fault."""

FAULTY = """
import os, signal, subprocess, time
from tokenizers import Tokenizer


class Backend:
    operations = ("encode", "decode", "decode:skip-special", "stream")

    def __init__(self, model):
        self.tokenizer = Tokenizer.from_file(model["folder"] + "/tokenizer.json")

    def encode(self, case):
        text = case["text"]
        ids = self.tokenizer.encode(text, add_special_tokens=case["add_special_tokens"]).ids
        {encode}
        return ids

    def decode(self, case):
        return self.tokenizer.decode(case["ids"], case["skip_special_tokens"])

    def stream(self, case):
        skip = case["skip_special_tokens"]
        before = self.tokenizer.decode(case["prompt"], skip)
        whole = self.tokenizer.decode(case["prompt"] + case["output"], skip)
        text = whole[len(os.path.commonprefix([before, whole])) :]
        {stream}
        return text
"""


def faulty(encode="pass", stream="pass"):
    return FAULTY.format(encode=encode, stream=stream)


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def only_error(report):
    found = errors(report)
    assert len(found) == 1, [(each.cause, each.summary) for each in found]
    assert report.verdict == "fail"
    return found[0]


def finding_of(report, cause, words=""):
    found = [each for each in report.findings if each.cause == cause and words in each.summary]
    assert found, [(each.cause, each.summary) for each in report.findings]
    return found[0]
