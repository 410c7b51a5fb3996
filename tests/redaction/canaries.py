"""Strings that stand for users' text, files that are full of them, and a backend that echoes them."""

import csv
import gzip
import io
import json
import re
import string
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

# Every canary starts alike, so that what shrinking or clipping leaves of one is still found.
WORD, NUMBER = "Zqxjkv", "7391586"
FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "arrow", "jsonl.gz")


def spellings_in(output, tokenizer):
    """Returns the ways in which the output spells a canary."""
    ids = tokenizer.encode(WORD, add_special_tokens=False).ids
    assert len(ids) > 3
    numbers = " ".join(re.findall(r"\d+", output))
    found = {
        "text": WORD.lower() in output.lower(),
        "number": NUMBER in output,
        "hex": WORD.encode().hex() in output,
        "ids": f" {' '.join(map(str, ids))} " in f" {numbers} ",
    }
    return {spelling for spelling, is_there in found.items() if is_there}


class Canaries(Random):
    def word(self):
        return WORD + "".join(self.choices(string.ascii_lowercase, k=6))

    def number(self):
        return int(NUMBER) * 1000 + self.randrange(1000)

    def chat(self):
        word = self.word
        call = {"id": word(), "type": "function", "function": {"name": word(), "arguments": {word(): word()}}}
        tool = {"name": word(), "description": word(), "parameters": {word(): word()}}
        messages = [
            {"role": "system", "content": word()},
            {"role": "user", "content": word(), "name": word()},
            {"role": "assistant", "content": word(), "tool_calls": [call]},
            {"role": "tool", "content": word(), "tool_call_id": call["id"]},
        ]
        tools = [{"type": "function", "function": tool}]
        return {"messages": messages, "tools": tools, "chat_template_kwargs": {word(): word()}}

    def records(self, kind):
        """Returns correct records, in which every name that is free to choose is a canary too."""
        first, second = self.word(), self.word()
        make = {
            "table": lambda: {"key": self.word(), first: self.word(), second: self.number()},
            "texts": lambda: {first: f"{self.word()} {self.word()}", second: self.number()},
            "chats": lambda: self.chat() | {first: self.word()},
        }[kind]
        return [make() for _ in range(4)]

    def misshapen(self, value):
        """Returns the value with one part of it, at any depth, replaced, renamed or dropped."""
        odd = [self.word(), self.number(), None, [self.word()], {self.word(): self.word()}, ""]
        if not isinstance(value, dict | list) or not value or self.random() < 0.15:
            return self.choice(odd)
        if isinstance(value, list):
            at = self.randrange(len(value))
            return [*value[:at], self.misshapen(value[at]), *value[at + 1 :]]
        key = self.choice(list(value))
        rest = {name: each for name, each in value.items() if name != key}
        deeper = value | {key: self.misshapen(value[key])}
        return self.choice([deeper, deeper, deeper, rest, rest | {self.word(): value[key]}])

    def damaged(self, content):
        at, word = self.randrange(len(content)), self.word().encode()
        inserted = self.choice([b"", b'"', b",", b"\n", b"\xff", b"\0", b"\\ud800", b"{"]) + word
        return self.choice(
            [
                content[:at],
                content[:at] + inserted + content[at:],
                content[:at] + word + content[at + len(word) :],
                content.partition(b"\n")[2],
                word + b"\n" + content,
            ]
        )


def as_file(records, file_format):
    """Returns the bytes of the file. What the format cannot hold as it is becomes JSON in a cell."""
    if file_format.endswith(".gz"):
        return gzip.compress(as_file(records, file_format[:-3]), mtime=0)
    if file_format == "json":
        return json.dumps(records, indent=1).encode()
    if file_format == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    rows = [record if isinstance(record, dict) else {"text": record} for record in records]
    columns = {name: [row.get(name) for row in rows] for row in rows for name in row}
    as_text = {
        name: [cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells]
        for name, cells in columns.items()
    }
    if file_format in ("csv", "tsv"):
        text = io.StringIO()
        writer = csv.writer(text, delimiter="," if file_format == "csv" else "\t")
        writer.writerows([list(columns), *zip(*as_text.values(), strict=True)])
        return text.getvalue().encode()
    try:
        table = pa.table(columns)
    except pa.ArrowException:
        table = pa.table(as_text)
    content = io.BytesIO()
    if file_format == "parquet":
        pq.write_table(table, content, compression="none")
    else:
        with pa.ipc.new_file(content, table.schema) as writer:
            writer.write_table(table)
    return content.getvalue()


ECHOES = {
    "wrong IDs": "return ids + ids",
    "a text": "return text",
    "a mask": 'return {"ids": ids, "mask": ids}',
    "a message": 'return {"ids": ids, "message": {text: text}}',
    "a refusal": "raise ValueError(text, ids)",
    "last words": "print(text, ids, flush=True); os._exit(7)",
    "last words, once": "self.die_once(text, ids)",
    "a failed import": "raise ImportError(text)",
    "a missing package": f"raise ModuleNotFoundError(name={WORD!r})",
    "a failed batch": "pass",
    "a stale answer": "pass",
}
_ECHOING = """
import json, os
from tokenizers import Tokenizer


class Backend:
    operations = ("encode", "chat"{more})

    def __init__(self, model):
        self.tokenizer = Tokenizer.from_file(model["folder"] + "/tokenizer.json")
        # As if left from an earlier request. It never changes, since requests come in no fixed order.
        self.stale = {is_stale} and self.tokenizer.encode({word!r} + "a").ids

    def encode(self, case):
        text = case["text"]
        ids = self.tokenizer.encode(text, add_special_tokens=case["add_special_tokens"]).ids
        if {word!r} not in text:
            return self.stale or ids
        {echo}
        return ids

    def encode_many(self, texts, *options):
        raise ValueError(texts)

    def chat(self, case):
        return self.encode({{"text": json.dumps(case), "add_special_tokens": False}})

    def die_once(self, *last_words):
        mark = __file__ + ".died"
        if os.path.exists(mark):
            os.remove(mark)
        else:
            open(mark, "w").close()
            print(*last_words, flush=True)
            os._exit(7)
"""


def echoing(way):
    """Returns the source of a plug-in that is correct until it meets a canary."""
    more = ', "encode:many"' if way == "a failed batch" else ""
    return _ECHOING.format(word=WORD, echo=ECHOES[way], more=more, is_stale=way == "a stale answer")
