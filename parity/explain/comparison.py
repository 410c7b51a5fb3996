"""Two sides that differ, and the means to try out why."""

import re
from dataclasses import dataclass, replace

from parity.backends import LoadOptions, Pool, Recorded, Side
from parity.backends.serve_args import ServeFlags, read_serve_flags
from parity.compare import Pair
from parity.errors import InputError, NotRunError
from parity.explain.diagnosis import Diagnosis
from parity.memo import once
from parity.models.editing import FolderEdit
from parity.models.pipeline import Pipeline


@dataclass(eq=False)
class Comparison:
    pair: Pair
    pool: Pool
    options: LoadOptions
    against_baseline: bool = False
    """The reference side is how the model was trained, and the other is the folder under test."""
    base: Side | None = None
    """The base model's tokenizer, which a server may be serving in the trained one's place."""
    before_saving: "Comparison | None" = None
    """If the other side reads a saved copy, this compares the same backend on the folder itself."""
    brought_in_line: frozenset[str] = frozenset()
    """The parts of tokenizer.json that a re-save changed to what transformers had always built from it."""
    apis: tuple[str, ...] = ("chat",)
    """The APIs by which the user's chats are sent."""

    @property
    def reference(self) -> Side:
        return self.pair.reference

    @property
    def other(self) -> Side:
        return self.pair.other

    @property
    def is_served(self) -> bool:
        """A side passes chats through a server's request layer."""
        return self.reference.traits.has_request_layer or self.other.traits.has_request_layer

    @property
    def is_reimplemented(self) -> bool:
        """A side does not run on the `tokenizers` library."""
        return self.reference.info.independent or self.other.info.independent

    def named(self, diagnosis: Diagnosis) -> Diagnosis:
        """Returns a diagnosis whose sentences name these two sides."""
        reference, other = self.reference.label_beside(self.other), self.other.label_beside(self.reference)
        if self.against_baseline:
            reference, other = "the baseline", "this model"
        elif reference == other:
            other = "the saved copy" if self.before_saving else f"the other {other}"
        names = {"reference": reference, "other": other, "server": self.other.traits.program or "vLLM"}
        names["both"] = f"{reference} and {other}"

        def filled(sentence: str) -> str:
            return re.sub(r"{(\w+)}", lambda found: names.get(found[1], found[0]), sentence)

        proof = diagnosis.proof and filled(diagnosis.proof)
        return replace(diagnosis, summary=filled(diagnosis.summary), proof=proof)

    @once
    def reference_pipeline(self) -> Pipeline | None:
        """Returns the reference's pipeline.

        A snapshot keeps only the small parts, so the vocabulary and merges are today's.
        """
        current = self.other.pipeline()
        if isinstance(self.reference, Recorded) and self.reference.digests and current:
            return current.replacing(**self.reference.parts)
        return self.reference.pipeline()

    @once
    def edited(self, side: Side, edit: FolderEdit) -> Side | None:
        """Returns the same backend on an edited copy of its folder, if that loads."""
        if side.model is None or side.traits.remote or isinstance(side, Recorded):
            return None
        try:
            copy = edit.apply(side.model, self.pool.new_folder())
            loaded = self.pool.load(side.name, copy, self.options, reference=side is self.reference)
        except (NotRunError, InputError):
            return None
        return None if loaded.refusal else loaded

    @once
    def restarted(self, options: LoadOptions) -> Side | None:
        """Returns the other side as it is with other options, if it starts with them."""
        takes_options = self.other.traits.takes_serve_args or self.other.info.gguf or self.other.info.flags
        if self.other.model is None or not takes_options:
            return None
        try:
            loaded = self.pool.load(self.other.name, self.other.model, options)
        except (NotRunError, InputError):
            return None
        return None if loaded.refusal else loaded

    @once
    def serve_flags(self) -> ServeFlags:
        """Returns the flags that the other side was started with."""
        return read_serve_flags(self.options.serve_args if self.other.traits.takes_serve_args else ())

    @once
    def special_ids(self) -> dict[str, int]:
        facts = self.reference.facts()
        if facts is not None:
            return {token.content: token.id for token in facts.special_tokens}
        pipeline = self.reference_pipeline()
        if pipeline is None:
            return {}
        return {
            token: id_
            for token, id_ in pipeline["added_tokens"].items()
            if pipeline["added_flags"][token]["special"]
        }
