"""Two sides that differ, and the means to try out why."""

from dataclasses import dataclass

from parity.backends import LoadOptions, Pool, Recorded, Side
from parity.compare import Pair
from parity.errors import NotRunError
from parity.memo import once
from parity.models.editing import FolderEdit
from parity.models.pipeline import Pipeline

RESAVE = "re-save"
"""The key of the one change from a baseline that is only a warning."""


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    summary: str
    stage: str
    proof: str | None = None
    """Set only when a counterfactual was run and the mismatch vanished."""
    key: str = ""
    """Tells apart findings that share a cause."""
    fix: str | None = None
    known_fault: bool = False
    """An upstream library's, on its exact trigger: always a warning."""
    by_design: bool = False
    """The other side is meant to treat this shape of input so: a warning unless it is the user's."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.cause, self.key


@dataclass(eq=False)
class Scene:
    pair: Pair
    pool: Pool
    options: LoadOptions
    against_baseline: bool = False
    """The reference side is how the model was trained, and the other is the folder under test."""
    base: Side | None = None
    """The base model's tokenizer, which a server may be serving in the trained one's place."""
    before_saving: "Scene | None" = None
    """Where the other side reads a saved copy: the same backend on the folder itself."""
    brought_in_line: frozenset[str] = frozenset()
    """Parts of tokenizer.json that a re-save changed to what transformers had built from it all along."""

    @property
    def reference(self) -> Side:
        return self.pair.reference

    @property
    def other(self) -> Side:
        return self.pair.other

    @once
    def reference_pipeline(self) -> Pipeline | None:
        """A snapshot keeps only the small parts, so the vocabulary and merges are today's."""
        current = self.other.pipeline()
        if isinstance(self.reference, Recorded) and self.reference.digests and current:
            return current.replacing(**self.reference.parts)
        return self.reference.pipeline()

    @once
    def edited(self, side: Side, edit: FolderEdit) -> Side | None:
        """The same backend on an edited copy of its folder, if it loads."""
        if side.model is None or side.kind == "server" or isinstance(side, Recorded):
            return None
        try:
            copy = edit.apply(side.model, self.pool.new_folder())
            loaded = self.pool.load(side.name, copy, self.options, reference=side is self.reference)
        except NotRunError:
            return None
        return None if loaded.refusal else loaded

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
