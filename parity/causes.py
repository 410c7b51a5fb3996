"""Every cause that a finding can have. `make docs` lists them in docs/causes.md."""

from enum import StrEnum
from typing import Self

COPY_BASE_FILES = (
    "Ship the tokenizer files of the baseline (the training snapshot or the base model) unchanged, unless "
    "the model was trained with this change."
)

OUTSIDE_LIMITS, NO_ROOM = "limits", "no-room"
"""The keys of a prompt that the server refuses for its length, and of a context that holds no chat."""


class Cause(StrEnum):
    """A cause's name, with its usual fix. Reports store the name, so it never changes."""

    fix: str

    def __new__(cls, name: str, fix: str) -> Self:
        cause = str.__new__(cls, name)
        cause._value_, cause.fix = name, fix
        return cause

    CLASS_REBUILDS_PIPELINE = (
        "class-rebuilds-pipeline",
        "If the model was trained with this version of transformers, ship the tokenizer.json that its "
        "save_pretrained writes. Otherwise set tokenizer_class to PreTrainedTokenizerFast in "
        "tokenizer_config.json.",
    )
    LOADER_ROUTING = (
        "loader-routing",
        "Make training and serving load the same tokenizer class: check the folder under the name that it "
        "is served by, and set --tokenizer-mode and padding_side explicitly.",
    )
    PREFIX_AT_START = (
        "prefix-at-start",
        "Use the same tokenizer library in training and serving, or strip leading spaces from prompts.",
    )
    PREFIX_AFTER_SPECIAL = (
        "prefix-after-special",
        "Set the Metaspace pre-tokenizer's prepend_scheme in tokenizer.json, and set tokenizer_class to "
        "PreTrainedTokenizerFast.",
    )
    BOS_EOS_COUNT = (
        "bos-eos-count",
        "Make add_bos_token, add_eos_token and the post_processor in tokenizer.json add the BOS and EOS "
        "tokens that training had.",
    )
    SAVE_CHANGES_BEHAVIOUR = (
        "save-changes-behaviour",
        "Copy the base model's tokenizer files instead of saving them again.",
    )
    UNLOADABLE_ACROSS_VERSIONS = (
        "unloadable-across-versions",
        "Change the key of tokenizer_config.json that the other version of transformers cannot read, or "
        "ship the original tokenizer files.",
    )
    BAKED_TRUNCATION_PADDING = (
        "baked-truncation-padding",
        "Set truncation and padding to null in tokenizer.json.",
    )
    REGEX_PATCHED = ("regex-patched", "Use fix_mistral_regex in both training and serving, or in neither.")
    ADDED_TOKEN_DRIFT = (
        "added-token-drift",
        "List the same added tokens in every tokenizer file, with IDs that leave no gap.",
    )
    WEIGHTS_MISMATCH = ("weights-mismatch", "Save the weights, config.json and the tokenizer together.")
    ADDED_TOKEN_FLAGS = (
        "added-token-flags",
        "Set lstrip, rstrip, normalized and special on each AddedToken, and keep them the same in every "
        "tokenizer file.",
    )
    WRONG_TOKENIZER_SERVED = (
        "wrong-tokenizer-served",
        "Start the server with --tokenizer set to the tokenizer that training used, or send it token IDs.",
    )
    EOS_PAD_DRIFT = (
        "eos-pad-drift",
        "Name the same special tokens in the tokenizer, config.json and generation_config.json.",
    )
    SPECIAL_TEXT_IN_CONTENT = (
        "special-text-in-content",
        "Use the same tokenizer library in training and serving, or keep the text of special tokens out of "
        "messages.",
    )
    TEMPLATE_SOURCE = (
        "template-source",
        "Ship the chat template that training used, and remove any other from the folder.",
    )
    TEMPLATE_RENDERER = (
        "template-renderer",
        "Send messages in the same format as in training, or apply the chat template yourself and send "
        "token IDs.",
    )
    TEMPLATE_HIDDEN_INPUTS = (
        "template-hidden-inputs",
        "Pass the same chat_template_kwargs in training and serving.",
    )
    TEMPLATE_DROPS_CONTENT = (
        "template-drops-content",
        "Fix the chat template, or convert the messages in the same way in training and serving.",
    )
    BOUNDARY_MERGE = (
        "boundary-merge",
        "Tokenize prompt and completion together and split them by offsets, or send the token IDs that "
        "training used.",
    )
    LOSS_MASK = ("loss-mask", "Make the loss mask cover each answer and the stop token that ends it.")
    RETOKENIZATION_DRIFT = (
        "retokenization-drift",
        "Keep the token IDs that the server returns (return_token_ids), and do not tokenize the decoded "
        "text again.",
    )
    TURN_DRIFT = (
        "turn-drift",
        "Build each prompt by appending to the token IDs of the last prompt and its output, or train on "
        "each turn separately.",
    )
    OUTPUT_PARSER = (
        "output-parser",
        "Serve with the parsers that read this model's format, or ask for the token IDs (return_token_ids).",
    )
    DECODE_OPTIONS = (
        "decode-options",
        "Pass skip_special_tokens and clean_up_tokenization_spaces explicitly.",
    )
    STREAMING_DECODE = (
        "streaming-decode",
        "Ask for the token IDs (return_token_ids), and decode them all at once.",
    )
    LOSSY_BYTES = (
        "lossy-bytes",
        "Decode with the same library everywhere, or do not split token IDs in the middle of a character.",
    )
    IMPLEMENTATION_GAP = (
        "implementation-gap",
        "Serve with the library that training used, and report this input to the other library's "
        "maintainers.",
    )
    INPUT_HANDLING = (
        "input-handling",
        "Send the server the same text that training tokenized, within the context length.",
    )
    EMBEDDING_PROMPT = (
        "embedding-prompt",
        "Have clients put the prompt that training used before each text, or train without one.",
    )
    TRUNCATION = (
        "truncation",
        "Truncate long texts to the same max_length as training did, and with the same truncation_side.",
    )
    LOWERCASING = ("lowercasing", "Lowercase texts in the client, or train with a tokenizer that does it.")
    PAIR_ENCODING = ("pair-encoding", "Ship the tokenizer that encoded the pairs in training.")
    IMAGE_PROCESSING = (
        "image-processing",
        "Save the processor that training used beside the model, with the options that it was called with.",
    )
    IMAGE_LOADING = (
        "image-loading",
        "In training, apply the EXIF rotation and remove transparency as the server does.",
    )
    STALE_TOKEN_IDS = (
        "stale-token-ids",
        "Ship the tokenizer that made these input_ids, or tokenize the data set again and retrain.",
    )
    VOCABULARY_CHANGED = ("vocabulary-changed", COPY_BASE_FILES)
    MERGES_CHANGED = ("merges-changed", COPY_BASE_FILES)
    NORMALIZER_CHANGED = ("normalizer-changed", COPY_BASE_FILES)
    PRE_TOKENIZER_CHANGED = ("pre-tokenizer-changed", COPY_BASE_FILES)
    MODEL_OPTIONS_CHANGED = ("model-options-changed", COPY_BASE_FILES)
    DECODER_CHANGED = ("decoder-changed", COPY_BASE_FILES)
    UNKNOWN = (
        "unknown",
        "Run `parity repro` on this finding, and compare the library versions and tokenizer files that "
        "training and serving use.",
    )
