"""Rules for special IDs, which several files of a folder declare."""

from collections.abc import Iterator
from typing import Any

from parity.cases import Answer, Chat, Encode
from parity.cases.suites.chat import assistant, user
from parity.compare.invariants.rule import Breach, Rule, Subject, only_metadata
from parity.models import Model
from parity.models.declared import as_ids, declared
from parity.models.files import TOKENIZER_CONFIG, routes_to_mistral_common


def _end_of_turn(subject: Subject) -> int | None:
    """The special token with which the template closes the assistant's turn."""
    if not subject.facts.chat_templates:
        return None
    text = subject.side.ask(Chat([user("Hi"), assistant("zq0jx")], False)).text or ""
    special = {token.id for token in subject.facts.special_tokens}
    after = subject.side.ask(Encode(text.partition("zq0jx")[2])).ids or []
    return next((token for token in after if token in special), None)


def _never_stops(subject: Subject, _: None) -> Iterator[Breach]:
    eos, end_of_turn = subject.facts.role_id("eos"), _end_of_turn(subject)
    file, stop_ids = next(iter(declared(subject.model, "eos_token_id").items()), ("tokenizer", as_ids(eos)))
    where = f"{file} eos_token_id"
    if eos is not None and eos not in stop_ids:
        values = {"the tokenizer's EOS": eos, where: stop_ids}
        yield Breach(f"EOS {subject.piece(eos)} is not among the stop IDs", "eos", values=values)
    if end_of_turn not in (None, eos, *stop_ids):
        assert end_of_turn is not None
        summary = f"{subject.piece(end_of_turn)}, which ends the assistant's turn, is not among the stop IDs"
        yield Breach(summary, "turn", values={"the template's end of turn": end_of_turn, where: stop_ids})


def _roles_disagree(subject: Subject, _: None) -> Iterator[Breach]:
    for role in ("bos", "pad"):
        ours = subject.facts.role_id(role)
        others = {
            f"{file} {role}_token_id": ids[0]
            for file, ids in declared(subject.model, f"{role}_token_id").items()
            if ours is not None and ours not in ids and ids[0] >= 0
        }
        if others:
            summary = f"the tokenizer and the model's config name different {role.upper()} IDs"
            yield Breach(summary, role, values={f"the tokenizer's {role}": ours, **others})


def _pads_with_eos(subject: Subject, _: None) -> Iterator[Breach]:
    pad = subject.facts.role_id("pad")
    if pad is not None and pad == subject.facts.role_id("eos"):
        yield Breach(
            "pad is EOS, so masking padding by ID also hides every EOS from the loss",
            values={"pad": pad, "eos": pad},
        )


def _beyond_embedding(subject: Subject, _: None) -> Iterator[Breach]:
    rows, last = subject.model.config_value("vocab_size"), subject.facts.size - 1
    if type(rows) is int and last >= rows:
        summary = f"{subject.piece(last)} has the ID {last}, and the embedding has {rows} rows"
        yield Breach(summary, values={"the highest ID": last, "config.json vocab_size": rows})


def _declarations(model: Model) -> Iterator[tuple[str, Any, Any]]:
    listed = model.settings("tokenizer.json").get("added_tokens")
    for token in listed if isinstance(listed, list) else ():
        yield "tokenizer.json", token.get("content"), token.get("id")
    decoder = model.settings(TOKENIZER_CONFIG).get("added_tokens_decoder")
    for token_id, token in decoder.items() if isinstance(decoder, dict) else ():
        yield TOKENIZER_CONFIG, token.get("content") if isinstance(token, dict) else token, int(token_id)
    for content, token_id in model.settings("added_tokens.json").items():
        yield "added_tokens.json", content, token_id


def _tables_disagree(subject: Subject, _: None) -> Iterator[Breach]:
    for file, content, token_id in _declarations(subject.model) if subject.pipeline else ():
        assert subject.pipeline is not None
        if (loaded := subject.pipeline.token_id(content)) != token_id:
            summary = f"{file} gives {content} the ID {token_id}, and it loads as {loaded}"
            yield Breach(summary, values={file: token_id, "as loaded": loaded})
            return


def _added_twice(subject: Subject, case: Encode) -> Iterator[Breach]:
    bare, framed = subject.side.answer([Encode(case.text), Encode(case.text, True)])
    for role in ("bos", "eos"):
        token = subject.facts.role_id(role)
        allowed = 2 if subject.facts.role_id("bos") == subject.facts.role_id("eos") else 1
        if token is not None and (framed.ids or []).count(token) - (bare.ids or []).count(token) > allowed:
            sides: dict[str, Answer] = {"without special tokens": bare, "with them": framed}
            yield Breach(f"the post-processor adds {role.upper()} twice", role, sides)


def _flags_ignored(subject: Subject, _: None) -> Iterator[Breach]:
    config, ids = subject.model.settings(TOKENIZER_CONFIG), subject.side.ask(Encode("Hi", True)).ids or []
    for role, end in (("bos", ids[:1]), ("eos", ids[-1:])):
        flag, token = config.get(f"add_{role}_token"), subject.facts.role_id(role)
        if isinstance(flag, bool) and token is not None and flag != (added := end == [token]):
            yield Breach(
                f"add_{role}_token, which transformers 4 obeys, "
                "contradicts the post-processor, which 5 obeys",
                role,
                values={
                    f"{TOKENIZER_CONFIG} add_{role}_token": flag,
                    f"the post-processor adds {role.upper()}": added,
                },
            )


def _leaves_transformers(subject: Subject, _: None) -> Iterator[Breach]:
    if files := routes_to_mistral_common(subject.model.files):
        yield Breach(
            "vLLM's `auto` mode loads this folder with mistral-common, and transformers does not",
            values={
                "files that pick mistral-common": files,
                "transformers loads": subject.side.info.tokenizer_class,
            },
        )


_ALIGN = "Name the same IDs in tokenizer_config.json, config.json and generation_config.json."

RULES = (
    Rule("stops", "eos-pad-drift", "special IDs", _ALIGN, _never_stops, only_metadata),
    Rule("roles-agree", "eos-pad-drift", "special IDs", _ALIGN, _roles_disagree, only_metadata),
    Rule(
        "own-pad",
        "eos-pad-drift",
        "special IDs",
        "Mask padding by position, not by ID.",
        _pads_with_eos,
        only_metadata,
    ),
    Rule(
        "in-embedding",
        "added-token-drift",
        "added tokens",
        "Call resize_token_embeddings before training and save that config, or remove the token.",
        _beyond_embedding,
        only_metadata,
        weight="error",
    ),
    Rule(
        "tables-agree",
        "added-token-drift",
        "added tokens",
        "List every added token in tokenizer.json, with IDs that leave no gap, and the same in each file.",
        _tables_disagree,
        only_metadata,
        weight="hazard",
    ),
    Rule(
        "added-once",
        "bos-eos-count",
        "post-processor",
        "Correct post_processor in tokenizer.json.",
        _added_twice,
        lambda _: [Encode("Hi", True)],
    ),
    Rule(
        "flags-obeyed",
        "bos-eos-count",
        "post-processor",
        "Make the flag and the post-processor agree.",
        _flags_ignored,
        only_metadata,
        weight="hazard",
    ),
    Rule(
        "one-loader",
        "loader-routing",
        "loader",
        "Serve with --tokenizer-mode hf, and check with the same flag.",
        _leaves_transformers,
        only_metadata,
        weight="hazard",
    ),
)
