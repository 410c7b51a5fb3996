def test_files_that_pick_mistral_common(broken, tiny):
    assert not broken("one-loader", tiny)
    (tiny / "consolidated.safetensors").touch()
    (tiny / "tokenizer.model.v3").touch()
    assert broken("one-loader", tiny) == {""}
