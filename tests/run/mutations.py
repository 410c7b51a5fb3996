"""Seeded edits to every part of a model folder, and a judge of them that shares no code with `parity diff`.

Run it for the full score: `python -m tests.run.mutations [--fix] [MODEL...]`.
"""

import json
import random
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from parity.backends import Pool
from parity.cases import Batch, Chat, Decode, Encode, Pad
from parity.gate import Policy
from parity.models import resolve_model
from parity.repair.repairing import Repairer, target_of
from parity.run import Runner, RunOptions, Target
from tests.folders import Folder

CHANGES, HARMLESS, EITHER = "changes behaviour", "harmless", "depends on the draw"
EDITS = {}


def edit(kind, file=None):
    """With a file, the function gets that document. It returns False where it does not apply."""

    def register(function):
        def apply(folder, draw):
            if file is None:
                return function(folder, draw)
            with folder.editing(file) as document:
                return function(document, draw)

        EDITS[function.__name__] = kind, apply
        return function

    return register


def in_json(kind):
    return edit(kind, "tokenizer.json")


def _pair(merge):
    return merge.split(" ") if isinstance(merge, str) else merge


def _is_byte_level(document):
    return "ByteLevel" in json.dumps(document["pre_tokenizer"])


def _then(document, stage, key, step):
    document[stage] = {"type": "Sequence", key: [each for each in (document[stage], step) if each]}


def _word(document, draw):
    return draw.choice(
        [
            token
            for token in document["model"]["vocab"]
            if token.isascii() and token.isalpha() and len(token) > 5
        ]
    )


def _replace(old, new, how="String"):
    return {"type": "Replace", "pattern": {how: old}, "content": new}


@in_json(CHANGES)
def swap_two_ids(document, draw):
    vocab, one, other = document["model"]["vocab"], _word(document, draw), _word(document, draw)
    vocab[one], vocab[other] = vocab[other], vocab[one]


@in_json(CHANGES)
def rename_an_entry(document, draw):
    model, word = document["model"], _word(document, draw)
    model["vocab"]["qzxqzxqzx"] = model["vocab"].pop(word)
    model["merges"] = [
        merge for merge in model["merges"] if word not in (*_pair(merge), "".join(_pair(merge)))
    ]


@in_json(CHANGES)
def swap_two_byte_ids(document, draw):
    vocab = document["model"]["vocab"]
    one, other = ("ñ", "ò") if _is_byte_level(document) else ("<0xF1>", "<0xF2>")
    if one not in vocab or other not in vocab:
        return False
    vocab[one], vocab[other] = vocab[other], vocab[one]
    return None


@in_json(EITHER)
def drop_a_merge(document, draw):
    merges = document["model"]["merges"]
    del merges[draw.randrange(len(merges))]


@in_json(CHANGES)
def drop_all_merges_of_a_word(document, draw):
    model = document["model"]
    word = draw.choice([token for token in ("tion", "ment", "ight", "ould") if token in model["vocab"]])
    model["merges"] = [merge for merge in model["merges"] if "".join(_pair(merge)) != word]


@in_json(CHANGES)
def cut_the_merges_short(document, draw):
    del document["model"]["merges"][-2000:]


@in_json(EITHER)
def swap_neighbouring_merges(document, draw):
    merges = document["model"]["merges"]
    at = draw.randrange(len(merges) - 1)
    merges[at], merges[at + 1] = merges[at + 1], merges[at]


@in_json(EITHER)
def swap_distant_merges(document, draw):
    merges = document["model"]["merges"]
    one, other = draw.sample(range(len(merges)), 2)
    merges[one], merges[other] = merges[other], merges[one]


@in_json(EITHER)
def move_an_early_merge_last(document, draw):
    merges = document["model"]["merges"]
    merges.append(merges.pop(draw.randrange(100, 2000)))


@in_json(EITHER)
def repeat_a_merge(document, draw):
    merges = document["model"]["merges"]
    merges.append(draw.choice(merges[:5000]))


@in_json(CHANGES)
def add_a_token(document, draw):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    ids = [*document["model"]["vocab"].values(), *(each["id"] for each in document["added_tokens"])]
    document["added_tokens"].append({"id": max(ids) + 1, "content": "<|plan|>", **flags})


def _flip(flag):
    def flip(document, draw):
        token = draw.choice(document["added_tokens"])
        token[flag] = not token[flag]

    flip.__name__ = f"flip_{flag}"
    return flip


for _flag in ("lstrip", "rstrip", "single_word", "special"):
    in_json(CHANGES)(_flip(_flag))
in_json(EITHER)(_flip("normalized"))


@in_json(CHANGES)
def normalize_to_nfc(document, draw):
    _then(document, "normalizer", "normalizers", {"type": "NFC"})


@in_json(CHANGES)
def replace_a_rare_string(document, draw):
    _then(document, "normalizer", "normalizers", _replace(f"zq{draw.randrange(10**6)}~", "?"))


@in_json(CHANGES)
def replace_a_rare_character(document, draw):
    _then(document, "normalizer", "normalizers", _replace(chr(draw.randrange(0x20000, 0x2A000)), "?"))


@in_json(CHANGES)
def replace_by_a_pattern(document, draw):
    _then(document, "normalizer", "normalizers", _replace(r"ref(?:-|_)\d{6,8}[A-F]", "#", "Regex"))


@in_json(CHANGES)
def strip_the_end(document, draw):
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    document["normalizer"] = {
        "type": "Sequence",
        "normalizers": [each for each in (strip, document["normalizer"]) if each],
    }


@in_json(CHANGES)
def split_on_a_rare_word(document, draw):
    split = {
        "type": "Split",
        "pattern": {"String": _word(document, draw)[2:5]},
        "behavior": "Isolated",
        "invert": False,
    }
    document["pre_tokenizer"] = {
        "type": "Sequence",
        "pretokenizers": [each for each in (split, document["pre_tokenizer"]) if each],
    }


def _in_stage(name, stage, old, new):
    def change(document, draw):
        spelled = json.dumps(document[stage])
        document[stage] = json.loads(spelled.replace(old, new, 1))
        return None if old in spelled else False

    change.__name__ = name
    in_json(CHANGES)(change)


_in_stage("shorter_numbers", "pre_tokenizer", "{1,3}", "{1,2}")
_in_stage("decimal_digits_only", "pre_tokenizer", r"\\p{N}{1,3}", r"\\p{Nd}{1,3}")
_in_stage("case_sensitive_contractions", "pre_tokenizer", "(?i:", "(?:")
_in_stage("drop_a_contraction", "pre_tokenizer", "|'ll", "")
_in_stage("marks_join_letters", "pre_tokenizer", r"?\\p{L}+", r"?[\\p{L}\\p{M}]+")
_in_stage("prefix_every_segment", "pre_tokenizer", '"first"', '"always"')
_in_stage("split_at_spaces", "pre_tokenizer", '"split": false', '"split": true')
_in_stage("add_a_prefix_space", "pre_tokenizer", '"add_prefix_space": false', '"add_prefix_space": true')
_in_stage("keep_the_first_space", "decoder", '"start": 1', '"start": 0')
_in_stage("no_byte_decoding", "decoder", '{"type": "ByteFallback"}, ', "")
_in_stage("another_bos_id", "post_processor", '"ids": [1]', '"ids": [2]')


@in_json(CHANGES)
def rewrite_when_decoding(document, draw):
    _then(document, "decoder", "decoders", _replace("zq~7", "?"))


@in_json(CHANGES)
def append_a_special_token(document, draw):
    token = document["added_tokens"][2]
    pieces = [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "end", "type_id": 0}}]
    special = {"end": {"id": "end", "ids": [token["id"]], "tokens": [token["content"]]}}
    pair = [*pieces, {"Sequence": {"id": "B", "type_id": 1}}]
    document["post_processor"] = {
        "type": "TemplateProcessing",
        "single": pieces,
        "pair": pair,
        "special_tokens": special,
    }


@in_json(CHANGES)
def bake_in_truncation(document, draw):
    document["truncation"] = {
        "direction": "Right",
        "max_length": draw.choice((512, 8192)),
        "strategy": "LongestFirst",
        "stride": 0,
    }


@in_json(CHANGES)
def bake_in_padding(document, draw):
    document["padding"] = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
    document["padding"] |= {"pad_id": 2, "pad_type_id": 0, "pad_token": "pad"}


@in_json(CHANGES)
def no_byte_fallback(document, draw):
    return document["model"].get("byte_fallback", False) and document["model"].update(byte_fallback=False)


@in_json(CHANGES)
def no_ignore_merges(document, draw):
    return document["model"].get("ignore_merges", False) and document["model"].update(ignore_merges=False)


@in_json(CHANGES)
def add_dropout(document, draw):
    document["model"]["dropout"] = 0.05


@edit(CHANGES)
def another_eos_token(folder, draw):
    folder.set(eos_token=folder.read("tokenizer.json")["added_tokens"][1]["content"])
    (folder / "special_tokens_map.json").unlink(missing_ok=True)


@edit(CHANGES)
def another_stop_id(folder, draw):
    folder.set("generation_config.json", eos_token_id=draw.randrange(100, 200))


@edit(CHANGES)
def a_token_in_the_config_only(folder, draw):
    with folder.editing("tokenizer_config.json") as config:
        size = len(_auto(str(folder)))
        config.setdefault("added_tokens_decoder", {})[str(size)] = {"content": "<|plan|>", "special": True}


@edit(CHANGES)
def the_other_padding_side(folder, draw):
    folder.set(padding_side={"left": "right", "right": "left"}[_auto(str(folder)).padding_side])


@edit(CHANGES)
def legacy_prefix(folder, draw):
    return "legacy" in folder.read("tokenizer_config.json") and folder.set(legacy=True)


@edit(CHANGES)
def a_space_in_the_template(folder, draw):
    folder.set_template(folder.template + "{{ ' ' }}")


@edit(CHANGES)
def a_rare_branch_in_the_template(folder, draw):
    folder.set_template("{% if '/terse' in messages[0]['content'] %}Be terse.{% endif %}" + folder.template)


@edit(CHANGES)
def a_new_argument_of_the_template(folder, draw):
    folder.set_template("{% if persona is defined %}{{ persona }}{% endif %}" + folder.template)


@edit(CHANGES)
def no_template(folder, draw):
    folder.set_template("")
    (folder / "chat_template.jinja").unlink()


@edit(HARMLESS)
def sorted_keys_and_escapes(folder, draw):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_text(
            json.dumps(folder.read(name), sort_keys=True, indent=draw.choice((None, 1)))
        )


@in_json(HARMLESS)
def merges_spelled_the_other_way(document, draw):
    model = document["model"]
    model["merges"] = [
        merge.split(" ") if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]
    ]


@in_json(HARMLESS)
def a_stage_in_a_sequence(document, draw):
    document["decoder"] = {"type": "Sequence", "decoders": [document["decoder"]]}


@in_json(HARMLESS)
def fuse_unk_where_no_unk_arises(document, draw):
    document["model"]["fuse_unk"] = not document["model"]["fuse_unk"]
    return None if len(document["model"]["vocab"]) != 49152 else False


@edit(HARMLESS)
def a_comment_in_the_template(folder, draw):
    folder.set_template("{#- reviewed -#}" + folder.template)


@edit(HARMLESS)
def the_template_inline(folder, draw):
    folder.set(chat_template=folder.template)
    (folder / "chat_template.jinja").unlink(missing_ok=True)


@edit(HARMLESS)
def another_temperature(folder, draw):
    folder.set("generation_config.json", temperature=0.3)


@edit(HARMLESS)
def a_readme(folder, draw):
    (folder / "README.md").write_text("Fine-tuned on tide tables.")


def _auto(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def _raw(folder):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(f"{folder}/tokenizer.json")


def _answer(folder, reader, case):
    try:
        if reader == "tokenizers":
            raw = _raw(folder)
            if isinstance(case, Decode):
                return raw.decode(case.ids, case.skip_special_tokens)
            if isinstance(case, Batch):
                return [row.ids for row in raw.encode_batch(case.texts, add_special_tokens=False)]
            return [
                raw.encode(case.text, case.pair, add_special_tokens=case.add_special_tokens).ids
                for _ in range(50)
            ]
        auto = _auto(folder)
        if isinstance(case, Decode):
            return auto.decode(case.ids, skip_special_tokens=case.skip_special_tokens)
        if isinstance(case, Pad):
            auto.pad_token = auto.pad_token or auto.eos_token
            return auto(case.texts, padding=True)["input_ids"]
        if isinstance(case, Chat):
            options = {
                "add_generation_prompt": case.add_generation_prompt,
                "tools": case.tools,
                **case.template_kwargs,
            }
            return auto.apply_chat_template(case.messages, return_dict=False, **options)
        assert isinstance(case, Encode)
        return [
            auto(case.text, case.pair, add_special_tokens=case.add_special_tokens)["input_ids"]
            for _ in range(50)
        ]
    except ValueError as error:
        return str(error)[:40]


def example_holds(finding, base, new):
    """Asks the libraries directly. A setting's example is its two values."""
    case = finding.witness.case
    if finding.rule == "in-embedding":
        return len(_auto(new)) > json.loads(Path(new, "config.json").read_text())["vocab_size"]
    if case is None:
        return len({json.dumps(value) for value in finding.witness.values.values()}) > 1
    return any(_answer(base, reader, case) != _answer(new, reader, case) for reader in finding.backends)


@cache
def _sweep_texts(base):
    raw, draw = _raw(base), random.Random(0)
    words = [raw.decode([token]) for token in range(raw.get_vocab_size())]
    joined = [draw.choice(words) + word + draw.choice(words) for word in words]
    return [
        "\n".join(each[start : start + 500]) for each in (words, joined) for start in range(0, len(each), 500)
    ]


@cache
def _swept(folder, base):
    return hash(tuple(tuple(row.ids) for row in _raw(folder).encode_batch_fast(_sweep_texts(base))))


def outcome(model, name, seed, scratch, pool):
    """`caught`, `passed`, `undecided` or None where the edit does not apply; anything else is a fault."""
    kind, apply = EDITS[name]
    base, folder = (
        str(resolve_model(model).folder),
        Folder(resolve_model(model).folder, Path(tempfile.mkdtemp(dir=scratch))),
    )
    if apply(folder, random.Random(f"{name}/{seed}")) is False:
        return None
    runner = Runner(RunOptions("diff"), pool)
    runner.add(Target(model=str(folder), base=base, backends=[], suites=["invariants"]))
    report = runner.report()
    pool.forget_models()
    if report.verdict == "fail":
        errors = [finding for finding in report.findings if finding.blocks]
        confirmed = kind != HARMLESS and all(example_holds(finding, base, str(folder)) for finding in errors)
        return "caught" if confirmed else f"false alarm: {[(each.cause, each.summary) for each in errors]}"
    if report.verdict == "incomplete":
        return "undecided"
    if kind == CHANGES or (kind == EITHER and _swept(base, base) != _swept(str(folder), base)):
        return "missed"
    return (
        f"needless warning: {report.findings[0].summary}"
        if report.findings and kind == HARMLESS
        else "passed"
    )


def repaired(model, name, seed, scratch, pool):
    """Runs `parity fix` on a caught edit, and asks the libraries whether what it says is true."""
    base = str(resolve_model(model).folder)
    folder = Folder(Path(base), Path(tempfile.mkdtemp(dir=scratch)))
    if EDITS[name][0] == HARMLESS or EDITS[name][1](folder, random.Random(f"{name}/{seed}")) is False:
        return None

    def diff(new):
        runner = Runner(RunOptions("diff"), pool)
        runner.add(Target(model=str(new), base=base, backends=[], suites=["invariants"]))
        return runner.report()

    report, copy = diff(folder), Path(tempfile.mkdtemp(dir=scratch))
    if report.verdict != "fail":
        return None
    target, _ = target_of(report, report.models[0], str(folder), [], None)
    repair = Repairer(report, report.models[0], target, Policy(), pool).repair(copy, "report.json")
    pool.forget_models()
    if not repair.edits:
        return "not repaired"
    if repair.exit_code:
        causes = [{each.cause for each in one.findings if each.blocks} for one in (diff(copy), report)]
        return "partly repaired" if causes[0] <= causes[1] else "worse"
    cases = [
        (each.witness.case, reader) for each in report.findings if each.blocks for reader in each.backends
    ]
    is_alike = all(
        _answer(base, reader, case) == _answer(str(copy), reader, case) for case, reader in cases if case
    )
    is_alike &= _settings(base) == _settings(str(copy)) and _swept(base, base) == _swept(str(copy), base)
    return "repaired" if is_alike else "wrongly called repaired"


def _settings(folder):
    auto, generation = _auto(folder), Path(folder, "generation_config.json")
    declared = json.loads(generation.read_text()).get("eos_token_id", []) if generation.exists() else []
    stops = {auto.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
    return (
        auto.get_vocab(),
        auto.chat_template,
        auto.padding_side,
        auto.bos_token_id,
        auto.pad_token_id,
        stops,
    )


def main():
    from conftest import HUB_IDS

    score, pool = Counter(), Pool()
    judge = repaired if "--fix" in sys.argv else outcome
    for model in [each for each in sys.argv[1:] if each != "--fix"] or HUB_IDS.values():
        for name, (kind, _) in EDITS.items():
            with tempfile.TemporaryDirectory() as scratch:
                result = judge(model, name, 0, scratch, pool)
            if result is not None:
                score[kind, result] += 1
                print(f"{model} {name}: {result}", flush=True)
    pool.close()
    for (kind, result), count in sorted(score.items()):
        print(f"{kind}: {count} {result}")


if __name__ == "__main__":
    main()
