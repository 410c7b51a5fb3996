"""Every cause's name, with its usual fix. docs/causes.md tells how each is detected and proven."""

RESTORE = "Copy the base model's tokenizer files unchanged, unless the model was trained with this change."

FIXES = {
    "class-rebuilds-pipeline": (
        "If it was trained on the pipeline that transformers builds, ship that one as tokenizer.json "
        "(save_pretrained writes it). Otherwise set tokenizer_class to PreTrainedTokenizerFast."
    ),
    "loader-routing": (
        "Check the whole folder under its serving name, and pin --tokenizer-mode and padding_side."
    ),
    "prefix-at-start": "Train and serve on one implementation, or start no text with a space.",
    "prefix-after-special": (
        "Put the prefix scheme in tokenizer.json, and load it with PreTrainedTokenizerFast."
    ),
    "bos-eos-count": "Make add_bos_token, add_eos_token and the post-processor agree with training.",
    "save-changes-behaviour": "Copy the base model's tokenizer files instead of saving them again.",
    "unloadable-across-versions": (
        "Rewrite the key that the other version cannot read, or ship the original files."
    ),
    "baked-truncation-padding": "Set truncation and padding to null in tokenizer.json.",
    "regex-patched": "Use fix_mistral_regex in both training and serving, or in neither.",
    "added-token-drift": "List the same added tokens in every file, with IDs that leave no gap.",
    "added-token-flags": "Add tokens with explicit flags, and keep them the same in every file.",
    "wrong-tokenizer-served": "Start the server with --tokenizer set to the trained one, or send it IDs.",
    "eos-pad-drift": "Name the same special tokens in the tokenizer, config.json and generation_config.json.",
    "special-text-in-content": (
        "Train and serve on one implementation, or keep special-token text out of content."
    ),
    "template-source": "Ship the template that training used, as the only one.",
    "template-renderer": (
        "Send messages in the shape that training saw, or render them yourself and send IDs."
    ),
    "template-hidden-inputs": "Pass the same template arguments in training and serving.",
    "template-drops-content": "Correct the template, or reshape messages alike in training and serving.",
    "boundary-merge": "Encode once and split by offsets, or send the IDs that training used.",
    "retokenization-drift": "Pass IDs from end to end (return_token_ids) instead of encoding decoded text.",
    "decode-options": "Pass skip_special_tokens and clean_up_tokenization_spaces explicitly.",
    "streaming-decode": "Ask for the token IDs (return_token_ids), and decode them in one piece.",
    "lossy-bytes": "Decode with one library, or cut IDs only at whole characters.",
    "implementation-gap": "Serve with the library that training used, and report this input upstream.",
    "input-handling": "Give both sides the same bytes, within their limits.",
    "vocabulary-changed": RESTORE,
    "merges-changed": RESTORE,
    "normalizer-changed": RESTORE,
    "pre-tokenizer-changed": RESTORE,
    "model-options-changed": RESTORE,
    "decoder-changed": RESTORE,
    "unknown": "Replay the input, and compare the two sides' versions and files.",
}
