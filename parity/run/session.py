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
        self.pool, self.updates_snapshot = pool, updates_snapshot and target.against is not None
        new_folder = pool.new_folder if finds_snapshot and not self.updates_snapshot else None
        self.files = ModelFiles(target, finds_snapshot, new_folder, pool.cached)
        if pool.cache:
            pool.cache.watches.append(self.files.watch)
        self.use(target)

    def use(self, target: Target) -> None:
        """Sets the target, before any cell has run. It must name the same files as the first one."""
        self.target, self.sides = target, Sides(target, self.pool, self.files)
        self.suites = Suites(target, self.files, self.sides, self.pool.cached)

    def comparison(self, reference: Side, other: Side, *, against_baseline: bool = False) -> Comparison:
        return Comparison(Pair(reference, other), self.pool, self.target.load_options, against_baseline)
