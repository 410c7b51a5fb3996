"""Works out which changes the weights or the training show to be intended. No repair undoes those."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from parity.compare.changes.listing import SETTING, TEMPLATES, TokenizerState, list_changes
from parity.compare.changes.settings import STOP_IDS, subject_of
from parity.models.declared import as_ids
from parity.models.weights import embedding_rows

_ADDED = "added_tokens"
_OF_SIZE = (_ADDED, "vocabulary", "merges")
_SHOWN_BY_ROWS = (*_OF_SIZE, "added_flags", "normalizer", "pre_tokenizer", "post_processor", TEMPLATES)
_ROWS_AGREE = "the trained rows match the model as it is, and a report does not hold them to check a copy"


@dataclass(frozen=True)
class Intent:
    old: TokenizerState
    new: TokenizerState
    accepted: Collection[str]
    """The changed parts that a waiver covers."""
    old_is_trained: bool
    """The baseline is a snapshot with trained rows, so that what differs from it came after training."""
    config_changed: bool
    rows_agree: bool
    """The check had trained rows of its own, and found no error in them."""

    def reasons(self) -> dict[str, str]:
        """Returns each intended part, with what shows it to be."""
        if self._displaces_trained_tokens():
            return {}
        changed, reasons = [each.part for each in list_changes(self.old, self.new)], dict[str, str]()
        if self.rows_agree and not self.old_is_trained:  # Rows also agree with a change that they never meet.
            reasons |= {part: _ROWS_AGREE for part in changed if part in _SHOWN_BY_ROWS}
        if grown := self._grown():
            reasons |= {part: grown for part in changed if part in _OF_SIZE}
        kept = {*reasons, *self.accepted}
        if TEMPLATES in changed:
            reasons |= self._of_template(kept)
        tokens = {*self._gained.values()} if _ADDED in (*reasons, *kept) else set()
        if TEMPLATES in (*reasons, *kept):
            old_text = "".join((self.old.templates or {}).values())
            tokens |= {self._added[each] for each in self._in_template(self._added) if each not in old_text}
        return reasons | dict(self._naming(tokens, changed))

    def _displaces_trained_tokens(self) -> bool:
        """Tokens that were added again under other names still fit the embedding."""
        trained = self.old.built.parts.get(_ADDED, {}) if self.old_is_trained else {}
        return any(self._added.get(token) != at for token, at in trained.items())

    @cached_property
    def _added(self) -> dict[str, int]:
        return dict(self.new.built.parts.get(_ADDED, {}))

    @cached_property
    def _gained(self) -> dict[str, int]:
        before = self.old.built.parts.get(_ADDED, self._added)
        return {token: at for token, at in self._added.items() if token not in before}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        rows = self.new.model and embedding_rows(self.new.model)
        sizes = {"the embedding has {} rows": rows, "config.json has vocab_size {}": self.new.vocab_size}
        return {words: size for words, size in sizes.items() if size}

    def _grown(self) -> str | None:
        """Says what shows that the embedding was resized for the new tokens."""
        vocabulary = self.new.built.parts.get("vocabulary", ())
        needed = max(len(vocabulary), max(self._added.values(), default=0) + 1)
        first_new = min(self._gained.values(), default=needed - 1)
        before = self.old.model and (embedding_rows(self.old.model) or self.old.vocab_size)
        has_more = self._gained or len(vocabulary) > len(self.old.built.parts.get("vocabulary", vocabulary))
        # No embedding is resized for a smaller vocabulary. That is another model's tokenizer.
        is_smaller = needed < len(self.old.built.parts.get("vocabulary", ()))
        for words, size in self._sizes.items() if has_more and not is_smaller else ():
            # A snapshot does not say how large the embedding was.
            may_have_grown = size == needed or (self.config_changed and not self.old_is_trained)
            if first_new < size and (size > before if before else may_have_grown):
                return f"{words.format(size)}, which makes room for the new tokens"
        return None

    def _in_template(self, tokens: Collection[str]) -> list[str]:
        text = "".join((self.new.templates or {}).values())
        roles = {name: value for name, value in self.new.settings.items() if name.endswith("_token")}
        printed = [value[0] for name, value in roles.items() if isinstance(value, list) and name in text]
        return [token for token in tokens if token in text or token in printed]

    def _of_template(self, kept: Collection[str]) -> dict[str, str]:
        used, reasons = self._in_template(self._gained), {}
        # Many embeddings have spare rows, so that new tokens need no resizing.
        room = 0 if self.old_is_trained else max(self._sizes.values(), default=0)
        if used and (_ADDED in kept or all(self._gained[each] < room for each in used)):
            reasons[TEMPLATES] = "the chat template uses the new tokens"
        elif self.old.templates == {} and not self.old_is_trained:
            reasons[TEMPLATES] = "the baseline has no chat template, so the model would be left with none"
        if used and _ADDED not in kept and TEMPLATES in (*reasons, *kept):
            reasons[_ADDED] = "the chat template uses the new tokens"
        return reasons

    def _naming(self, tokens: set[int], changed: list[str]) -> Iterator[tuple[str, str]]:
        """Yields the parts that now give a role to one of these tokens."""
        names = [part.removeprefix(SETTING) for part in changed if part.startswith(SETTING)]
        naming = [
            name
            for name in names
            if name.endswith(("_token", "_token_id", STOP_IDS))
            and tokens & {*as_ids(self.new.settings.get(name))} - {*as_ids(self.old.settings[name])}
        ]
        if STOP_IDS in map(subject_of, naming):  # Its settings make sense only together.
            naming += [name for name in names if subject_of(name) == STOP_IDS]
        why = "it names a token that the fine-tune brought in"
        yield from ((SETTING + name, why) for name in naming)
        processor = repr(self.new.built.parts.get("post_processor"))
        if any(repr(token) in processor for token, at in self._gained.items() if at in tokens):
            yield "post_processor", why
