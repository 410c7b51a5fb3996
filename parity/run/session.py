"""What the cells of one model's run share."""

from parity.backends import Pool
from parity.run.model_files import ModelFiles
from parity.run.sides import Sides
from parity.run.suites import Suites
from parity.run.target import Target


class Session:
    def __init__(self, target: Target, pool: Pool, *, updates_snapshot: bool = False) -> None:
        self.target, self.pool, self.updates_snapshot = target, pool, updates_snapshot
        self.files = ModelFiles(target)
        self.sides = Sides(target, pool, self.files)
        self.suites = Suites(target, self.files, self.sides)
