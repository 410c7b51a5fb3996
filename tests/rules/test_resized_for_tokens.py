import shutil

import pytest

from tests.findings import errors, only_error


def test_a_merge_that_kept_the_resized_embedding_and_lost_its_tokens(diff, copy_of, tiny_model):
    report = diff(tiny_model, copy_of("tiny").set("config.json", vocab_size=450))
    assert report.verdict == "fail" and only_error(report).rule == "resized-for-tokens"


@pytest.mark.parametrize("why", ["padded", "cut to the tokenizer"])
def test_a_resize_with_no_new_tokens_passes(diff, copy_of, tiny_model, why):
    tokenizer = (folder := copy_of("tiny")).read("tokenizer.json")
    size = 1 + max(*tokenizer["model"]["vocab"].values(), *(each["id"] for each in tokenizer["added_tokens"]))
    folder.set("config.json", vocab_size=512 if why == "padded" else size)
    assert diff(tiny_model, folder).verdict == "pass"


@pytest.mark.parametrize("trace", ["a token", "an ID", "a token with its ID"])
def test_tokens_in_spare_rows_are_missed_by_the_files_that_name_them(diff, copy_of, tiny_model, trace):
    folder = copy_of("tiny").add_token("<|eot|>", special=True)
    folder.set("generation_config.json", eos_token_id=420)
    if "token" in trace:
        folder.set(eos_token="<|eot|>")
    if is_restored := "its ID" in trace:
        folder.set(added_tokens_decoder={"420": {"content": "<|eot|>", "special": True}})
    shutil.copyfile(tiny_model / "tokenizer.json", folder / "tokenizer.json")
    assert ("resized-for-tokens" in {each.rule for each in errors(diff(tiny_model, folder))}) != is_restored
