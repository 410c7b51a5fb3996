"""What the cells of one model's run share."""

from parity.backends import Pool, Side
from parity.compare import Pair
from parity.explain import Comparison
from parity.run.model_files import ModelFiles
from parity.run.sides import Sides
from parity.run.suites import Suites
from parity.run.target import Target


class Session:
    def __init__(
        self, target: Target, pool: Pool, *, updates_snapshot: bool = False, finds_snapshot: bool = False
    ) -> None:
        self.target, self.pool = target, pool
        self.updates_snapshot = updates_snapshot and target.against is not None
        is_checked = finds_snapshot and not self.updates_snapshot
        self.files = ModelFiles(target, finds_snapshot, pool.new_folder if is_checked else None)
        self.sides = Sides(target, pool, self.files)
        self.suites = Suites(target, self.files, self.sides, pool.cache)

    def comparison(self, reference: Side, other: Side, *, against_baseline: bool = False) -> Comparison:
        return Comparison(Pair(reference, other), self.pool, self.target.load_options, against_baseline)
