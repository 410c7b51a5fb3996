import pytest

from tests.findings import only_error


def test_a_merge_that_kept_the_resized_embedding_and_lost_its_tokens(diff, copy_of, tiny_model):
    report = diff(tiny_model, copy_of("tiny").set("config.json", vocab_size=450))
    assert report.verdict == "fail" and only_error(report).rule == "resized-for-tokens"


@pytest.mark.parametrize("why", ["padded", "cut to the tokenizer"])
def test_a_resize_with_no_new_tokens_passes(diff, copy_of, tiny_model, why):
    tokenizer = (folder := copy_of("tiny")).read("tokenizer.json")
    size = 1 + max(*tokenizer["model"]["vocab"].values(), *(each["id"] for each in tokenizer["added_tokens"]))
    folder.set("config.json", vocab_size=512 if why == "padded" else size)
    assert diff(tiny_model, folder).verdict == "pass"
