"""Rules for special IDs, which several files of a folder declare."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from parity.cases import Answer, Chat, Encode
from parity.cases.suites.chat import assistant, user
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import Model
from parity.models.declared import declared
from parity.models.files import TOKENIZER_CONFIG, listed_added_tokens, routes_to_mistral_common
from parity.rules.rule import Rule, only_metadata
from parity.severity import Seen


def turn_ending(inspected: InspectedModel) -> int | None:
    """Returns the special token with which the template closes the assistant's turn."""
    if not inspected.facts.chat_templates:
        return None
    text = inspected.side.ask(Chat([user("Hi"), assistant("zq0jx")], False)).text or ""
    special = {token.id for token in inspected.facts.special_tokens}
    after = inspected.side.ask(Encode(text.partition("zq0jx")[2])).ids or []
    ending = [token for token in after if token in special]
    # Some templates close the answer and then the turn, and only the second token has to stop generation.
    run = list(takewhile(special.__contains__, after[after.index(ending[0]) :])) if ending else []
    return next((token for token in run if token in inspected.stops().ids), ending[0] if ending else None)


def _never_stops(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    eos, end_of_turn = inspected.facts.role_id("eos"), turn_ending(inspected)
    stops = inspected.stops()
    shown = {f"{stops.file if stops.declared else 'tokenizer'} eos_token_id": stops.declared or stops.ids}
    if eos is not None and stops.declared and eos not in stops.declared:
        summary = (
            f"EOS {inspected.piece(eos)} is not among the stop IDs of {stops.file}. "
            "vLLM adds it, and transformers does not"
        )
        yield Violation(summary, "eos", values={"the tokenizer's EOS": eos, **shown})
    if end_of_turn not in (None, *stops.ids):
        assert end_of_turn is not None
        summary = (
            f"{inspected.piece(end_of_turn)}, which ends the assistant's turn, is not among the stop IDs"
        )
        yield Violation(summary, "turn", values={"the template's end of turn": end_of_turn, **shown})


def _roles_disagree(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    for role in ("bos", "pad"):
        ours = inspected.facts.role_id(role)
        others = {
            f"{file} {role}_token_id": ids[0]
            for file, ids in declared(inspected.model, f"{role}_token_id").items()
            if ours is not None and ours not in ids and ids[0] >= 0
        }
        if others:
            summary = f"the tokenizer and the model's config name different {role.upper()} IDs"
            yield Violation(summary, role, values={f"the tokenizer's {role}": ours, **others})


def _pads_with_eos(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    pad = inspected.facts.role_id("pad")
    if pad is not None and pad == inspected.facts.role_id("eos"):
        yield Violation(
            "pad is EOS, so masking padding by ID also hides every EOS from the loss",
            values={"pad": pad, "eos": pad},
            incidental=True,  # Most models do so. Trained rows show whether a trainer masked by ID.
        )


def _beyond_embedding(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    rows, last = inspected.model.config_value("vocab_size"), inspected.facts.size - 1
    if type(rows) is int and last >= rows:
        summary = f"{inspected.piece(last)} has the ID {last}, and the embedding has {rows} rows"
        yield Violation(summary, values={"the highest ID": last, "config.json vocab_size": rows})


def _declarations(model: Model) -> Iterator[tuple[str, Any, Any]]:
    listed = "tokenizer.json" in model.files and listed_added_tokens(model.folder / "tokenizer.json")
    for token in listed if isinstance(listed, list) else ():
        yield "tokenizer.json", token.get("content"), token.get("id")
    decoder = model.settings(TOKENIZER_CONFIG).get("added_tokens_decoder")
    for token_id, token in decoder.items() if isinstance(decoder, dict) else ():
        yield TOKENIZER_CONFIG, token.get("content") if isinstance(token, dict) else token, int(token_id)
    for content, token_id in model.settings("added_tokens.json").items():
        yield "added_tokens.json", content, token_id


def _tables_disagree(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    for file, content, token_id in _declarations(inspected.model) if inspected.pipeline else ():
        assert inspected.pipeline is not None
        if (loaded := inspected.pipeline.token_id(content)) != token_id:
            summary = f"{file} gives {content} the ID {token_id}, and it loads as {loaded}"
            yield Violation(summary, values={file: token_id, "as loaded": loaded})
            return


def _added_twice(inspected: InspectedModel, case: Encode) -> Iterator[Violation]:
    bare, framed = inspected.side.answer([Encode(case.text), Encode(case.text, True)])
    for role in ("bos", "eos"):
        token = inspected.facts.role_id(role)
        allowed = 2 if inspected.facts.role_id("bos") == inspected.facts.role_id("eos") else 1
        if token is not None and (framed.ids or []).count(token) - (bare.ids or []).count(token) > allowed:
            sides: dict[str, Answer] = {"without special tokens": bare, "with them": framed}
            yield Violation(f"the post-processor adds {role.upper()} twice", role, sides)


def _flags_ignored(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    config, ids = inspected.model.settings(TOKENIZER_CONFIG), inspected.side.ask(Encode("Hi", True)).ids or []
    for role, end in (("bos", ids[:1]), ("eos", ids[-1:])):
        flag, token = config.get(f"add_{role}_token"), inspected.facts.role_id(role)
        if isinstance(flag, bool) and token is not None and flag != (added := end == [token]):
            yield Violation(
                f"add_{role}_token, which transformers 4 obeys, "
                "contradicts the post-processor, which 5 obeys",
                role,
                values={
                    f"{TOKENIZER_CONFIG} add_{role}_token": flag,
                    f"the post-processor adds {role.upper()}": added,
                },
            )


def _leaves_transformers(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    if files := routes_to_mistral_common(inspected.model.files):
        yield Violation(
            "vLLM's `auto` mode loads this folder with mistral-common, and transformers does not",
            values={
                "files that pick mistral-common": files,
                "transformers loads": inspected.side.info.tokenizer_class,
            },
        )


_ALIGN = "Name the same IDs in tokenizer_config.json, config.json and generation_config.json."

RULES = (
    Rule("stops", Cause.EOS_PAD_DRIFT, "special IDs", _ALIGN, _never_stops, only_metadata),
    Rule("roles-agree", Cause.EOS_PAD_DRIFT, "special IDs", _ALIGN, _roles_disagree, only_metadata),
    Rule(
        "own-pad",
        Cause.EOS_PAD_DRIFT,
        "special IDs",
        "Mask padding by position, not by ID.",
        _pads_with_eos,
        only_metadata,
    ),
    Rule(
        "in-embedding",
        Cause.ADDED_TOKEN_DRIFT,
        "added tokens",
        "Call resize_token_embeddings before training and save that config, or remove the token.",
        _beyond_embedding,
        only_metadata,
        seen=Seen.DOES_NOT_FIT,
    ),
    Rule(
        "tables-agree",
        Cause.ADDED_TOKEN_DRIFT,
        "added tokens",
        "List every added token in tokenizer.json, with IDs that leave no gap, and the same in each file.",
        _tables_disagree,
        only_metadata,
        concerns_other_readers=True,
    ),
    Rule(
        "added-once",
        Cause.BOS_EOS_COUNT,
        "post-processor",
        "Correct post_processor in tokenizer.json.",
        _added_twice,
        lambda _: [Encode("Hi", True)],
    ),
    Rule(
        "flags-obeyed",
        Cause.BOS_EOS_COUNT,
        "post-processor",
        "Make the flag and the post-processor agree.",
        _flags_ignored,
        only_metadata,
        concerns_other_readers=True,
    ),
    Rule(
        "one-loader",
        Cause.LOADER_ROUTING,
        "loader",
        "Serve with --tokenizer-mode hf, and check with the same flag.",
        _leaves_transformers,
        only_metadata,
        concerns_other_readers=True,
    ),
)
