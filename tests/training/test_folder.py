"""`save_pretrained`, as the real transformers, tokenizers and vLLM read it."""

import json
import random
import re

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from parity import BPETokenizer


def probes(corpus):
    rng = random.Random(1)
    fragments = [*set(corpus), *re.findall(r"\s*\S+", corpus[:2000]), "<|endoftext|>", "<pad>", "<pad", " ."]
    fragments.sort()
    return [corpus, "", *("".join(rng.choices(fragments, k=rng.randrange(40))) for _ in range(300))]


@pytest.mark.parametrize("split", ["default", "gpt2", "llama3"])
def test_transformers_gives_the_same_ids_and_text(corpus, tmp_path, split):
    ours = BPETokenizer(split=split, special_tokens=["<|endoftext|>", "<pad>"])
    ours.train(corpus, 420)
    ours.save_pretrained(tmp_path)
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    texts = probes(corpus)
    rows = [ours.encode(text) for text in texts]
    assert theirs(texts)["input_ids"] == rows
    assert theirs.batch_decode(rows) == texts
    assert [theirs.decode(row[1:]) for row in rows] == [ours.decode(row[1:]) for row in rows]
    assert (len(theirs), theirs.bos_token_id) == (len(ours), None)
    assert [theirs.eos_token_id, theirs.pad_token_id] == list(ours.special_tokens.values())


def test_the_pattern_as_it_is_usually_written_would_differ(tmp_path):
    ours, text = BPETokenizer(), "क\u093fत cafe\u0301!"
    ours.train("\u093f, \u0301! क cafe", 400)
    ours.save_pretrained(tmp_path)
    document = json.loads((tmp_path / "tokenizer.json").read_bytes())
    assert Tokenizer.from_str(json.dumps(document)).encode(text).ids == ours.encode(text)
    usual = r" ?[а-яА-ЯёЁa-zA-Z]+-[а-яА-ЯёЁa-zA-Z]+| ?\w+| ?[^\s\w]+|\s+(?!\S)|\s+"
    document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = usual
    assert Tokenizer.from_str(json.dumps(document)).encode(text).ids != ours.encode(text)


def test_a_role_needs_a_special_token(trained, tmp_path):
    with pytest.raises(ValueError, match="'</s>' is not a special token"):
        trained.save_pretrained(tmp_path / "out", eos_token="</s>")
    assert not (tmp_path / "out").exists()


def test_parity_check_passes_it_in_vllm(needs_vllm, check, trained, tmp_path):
    trained.save_pretrained(tmp_path / "model")
    report = check(tmp_path / "model", backends=["rust", "tokenizers", "vllm"])
    assert (report.verdict, report.not_run) == ("pass", [])


@pytest.mark.slow
def test_parity_check_passes_one_with_no_special_tokens_until_it_is_damaged(check, diff, corpus, tmp_path):
    tokenizer = BPETokenizer()
    tokenizer.train(corpus, 400)
    for name in ("model", "damaged"):
        tokenizer.save_pretrained(tmp_path / name)
    report = check(tmp_path / "model", backends=["rust", "tokenizers"])
    assert (report.verdict, report.not_run) == ("pass", [])

    document = json.loads((tmp_path / "model" / "tokenizer.json").read_bytes())
    document["model"]["merges"].pop()
    (tmp_path / "damaged" / "tokenizer.json").write_text(json.dumps(document))
    assert diff(tmp_path / "model", tmp_path / "damaged").verdict == "fail"


def test_roles_and_a_users_template_survive_loading_and_saving(tmp_path):
    BPETokenizer(special_tokens=["<|endoftext|>", "<stop>"]).save_pretrained(tmp_path, eos_token="<stop>")
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": "{{ messages }}"}))
    BPETokenizer.load(tmp_path).save_pretrained(tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path)
    assert (saved.eos_token, saved.chat_template) == ("<stop>", "{{ messages }}")
