"""Every cause that a finding can have. `make docs` lists them in docs/causes.md."""

from enum import StrEnum
from typing import Self

COPY_BASE_FILES = (
    "Ship the baseline's tokenizer files unchanged, unless the model was trained with this change."
)


class Cause(StrEnum):
    """A cause's name, with its usual fix. Reports store the name, so it never changes."""

    fix: str

    def __new__(cls, name: str, fix: str) -> Self:
        cause = str.__new__(cls, name)
        cause._value_, cause.fix = name, fix
        return cause

    CLASS_REBUILDS_PIPELINE = (
        "class-rebuilds-pipeline",
        "If it was trained on the pipeline that transformers builds, ship that one as tokenizer.json "
        "(save_pretrained writes it). Otherwise set tokenizer_class to PreTrainedTokenizerFast.",
    )
    LOADER_ROUTING = (
        "loader-routing",
        "Check the whole folder under its serving name, and pin --tokenizer-mode and padding_side.",
    )
    PREFIX_AT_START = (
        "prefix-at-start",
        "Train and serve on one implementation, or start no text with a space.",
    )
    PREFIX_AFTER_SPECIAL = (
        "prefix-after-special",
        "Put the prefix scheme in tokenizer.json, and load it with PreTrainedTokenizerFast.",
    )
    BOS_EOS_COUNT = (
        "bos-eos-count",
        "Make add_bos_token, add_eos_token and the post-processor agree with training.",
    )
    SAVE_CHANGES_BEHAVIOUR = (
        "save-changes-behaviour",
        "Copy the base model's tokenizer files instead of saving them again.",
    )
    UNLOADABLE_ACROSS_VERSIONS = (
        "unloadable-across-versions",
        "Rewrite the key that the other version cannot read, or ship the original files.",
    )
    BAKED_TRUNCATION_PADDING = (
        "baked-truncation-padding",
        "Set truncation and padding to null in tokenizer.json.",
    )
    REGEX_PATCHED = ("regex-patched", "Use fix_mistral_regex in both training and serving, or in neither.")
    ADDED_TOKEN_DRIFT = (
        "added-token-drift",
        "List the same added tokens in every file, with IDs that leave no gap.",
    )
    WEIGHTS_MISMATCH = ("weights-mismatch", "Save the weights, config.json and the tokenizer together.")
    ADDED_TOKEN_FLAGS = (
        "added-token-flags",
        "Add tokens with explicit flags, and keep them the same in every file.",
    )
    WRONG_TOKENIZER_SERVED = (
        "wrong-tokenizer-served",
        "Start the server with --tokenizer set to the trained one, or send it IDs.",
    )
    EOS_PAD_DRIFT = (
        "eos-pad-drift",
        "Name the same special tokens in the tokenizer, config.json and generation_config.json.",
    )
    SPECIAL_TEXT_IN_CONTENT = (
        "special-text-in-content",
        "Train and serve on one implementation, or keep special-token text out of content.",
    )
    TEMPLATE_SOURCE = ("template-source", "Ship the template that training used, as the only one.")
    TEMPLATE_RENDERER = (
        "template-renderer",
        "Send messages in the shape that training saw, or render them yourself and send IDs.",
    )
    TEMPLATE_HIDDEN_INPUTS = (
        "template-hidden-inputs",
        "Pass the same template arguments in training and serving.",
    )
    TEMPLATE_DROPS_CONTENT = (
        "template-drops-content",
        "Correct the template, or reshape messages alike in training and serving.",
    )
    BOUNDARY_MERGE = (
        "boundary-merge",
        "Encode once and split by offsets, or send the IDs that training used.",
    )
    LOSS_MASK = ("loss-mask", "Train on each answer and on the token that ends it.")
    RETOKENIZATION_DRIFT = (
        "retokenization-drift",
        "Pass IDs from end to end (return_token_ids) instead of encoding decoded text.",
    )
    TURN_DRIFT = (
        "turn-drift",
        "Build each prompt from the last one, the sampled IDs and the bridge, or train on each turn apart.",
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
        "Ask for the token IDs (return_token_ids), and decode them in one piece.",
    )
    LOSSY_BYTES = ("lossy-bytes", "Decode with one library, or cut IDs only at whole characters.")
    IMPLEMENTATION_GAP = (
        "implementation-gap",
        "Serve with the library that training used, and report this input upstream.",
    )
    INPUT_HANDLING = ("input-handling", "Give both sides the same bytes, within their limits.")
    EMBEDDING_PROMPT = (
        "embedding-prompt",
        "Have clients put the prompt that training used before each text, or train without one.",
    )
    TRUNCATION = ("truncation", "Cut long texts to the length that training used, and at the same end.")
    LOWERCASING = ("lowercasing", "Lowercase texts in the client, or train with a tokenizer that does it.")
    PAIR_ENCODING = ("pair-encoding", "Ship the tokenizer that encoded the pairs in training.")
    IMAGE_PROCESSING = (
        "image-processing",
        "Save the processor that training used beside the model, with the options that it was called with.",
    )
    IMAGE_LOADING = ("image-loading", "Turn and flatten images in training as the server does.")
    STALE_TOKEN_IDS = (
        "stale-token-ids",
        "Ship the tokenizer that prepared these rows, or delete the prepared set and train on a new one.",
    )
    VOCABULARY_CHANGED = ("vocabulary-changed", COPY_BASE_FILES)
    MERGES_CHANGED = ("merges-changed", COPY_BASE_FILES)
    NORMALIZER_CHANGED = ("normalizer-changed", COPY_BASE_FILES)
    PRE_TOKENIZER_CHANGED = ("pre-tokenizer-changed", COPY_BASE_FILES)
    MODEL_OPTIONS_CHANGED = ("model-options-changed", COPY_BASE_FILES)
    DECODER_CHANGED = ("decoder-changed", COPY_BASE_FILES)
    UNKNOWN = ("unknown", "Replay the input, and compare the two sides' versions and files.")
