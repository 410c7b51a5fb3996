"""Draws set-ups with several faults at once, and holds check and gate against the oracle.

Whenever prompts' IDs or stop IDs differ from the baseline's, and that was not accepted, the gate must block.
A folder with only harmless edits must pass. `python -m tests.run.composed COUNT [FIRST]` is the long form.
"""

import shutil
import sys
import tempfile
import venv
from collections import Counter
from contextlib import chdir, closing, suppress
from functools import cache
from pathlib import Path
from random import Random

from parity.backends import Pool
from tests import releases
from tests.folders import Folder
from tests.oracle import Oracle
from tests.run.faults import BASELINES, CHATS, FAULTS, HARMLESS, TEXTS
from tests.tiny_model import write_tiny_model

WHOLE = ("model", "merged model", "merged model with a run", "artifact in a model")
TOKENIZER_ONLY = ("tokenizer", "adapter", "artifact", "run", "legacy run with a tokenizer")
ON_ANOTHER_BASE = ("bare adapter", "legacy run")
RECORDED_SUITES = (("chat", "added-tokens"), ("invariants",))


class Bench:
    """What the set-ups share: the workers, the oracle, the baselines and their snapshots."""

    def __init__(self, folder, pool, oracle):
        self.folder, self.pool, self.oracle = folder, pool, oracle
        self.tiny = write_tiny_model(folder / "tiny")
        venv.create(folder / "bare")
        self.missing_backend = f"tokenizers@{folder / 'bare' / 'bin' / 'python'}"
        self.baseline, self.snapshot = cache(self._baseline), cache(self._snapshot)

    def _baseline(self, name):
        base = Folder(self.tiny, self.folder / name)
        (base / "model.safetensors").touch()
        BASELINES[name](base)
        trained = self.oracle.trained_ids(base, TEXTS, CHATS), self.oracle.stop_ids(base)
        assert None not in (*trained, *trained[0])
        return base.path, trained

    def _snapshot(self, name, suites):
        commands, path = releases.Commands(), self.folder / f"{name}-{suites[0]}.jsonl"
        Path(commands.record(self.baseline(name)[0], *(f"--suite={each}" for each in suites))).rename(path)
        return path

    def judge(self, seed):
        """Returns what the set-up had to come to, and a description if it did not."""
        (folder := self.folder / f"set-up-{seed}").mkdir()
        with chdir(folder), releases.sharing(self.pool):
            setup = _Setup(self, Random(seed), folder)
            demand, holds = setup.run()
        self.pool.forget_models()
        return demand, None if holds else f"seed {seed}: {demand}: {'; '.join(setup.story)}"


class _Setup:
    def __init__(self, bench, draw, folder):
        self.bench, self.draw, self.folder, self.commands = bench, draw, folder, releases.Commands()
        self.kind, name = draw.choice(WHOLE + TOKENIZER_ONLY + ON_ANOTHER_BASE), draw.choice(list(BASELINES))
        self.base, self.trained = bench.baseline(name)
        self.recorded = draw.choice([None, None, *RECORDED_SUITES])
        self.snapshot = self.recorded and bench.snapshot(name, self.recorded)
        self.lacks_backend = draw.random() < 0.06
        suite = draw.choice(["invariants", "added-tokens"])
        backend = draw.choice(["hf", "rust"]) if suite == "invariants" else "rust"
        if self.lacks_backend:
            backend, suite = bench.missing_backend, "added-tokens"
        self.flags = [f"--backend={backend}", f"--suite={suite}"]
        self.story = [self.kind, f"baseline {name}", f"snapshot of {self.recorded}", *self.flags]
        self.tuned = Folder(self.base, folder / "tuned")
        (self.tuned / "model.safetensors").touch()
        self.looks = 0

    def edit(self, table, count):
        names = self.draw.sample(list(table), count)
        for name in names:
            # An earlier edit may have taken away what this one edits.
            with suppress(FileNotFoundError, KeyError, ValueError):
                table[name](self.tuned, self.draw, self.bench.oracle)
                self.story.append(name)
        return names

    def served(self):
        """Asks the oracle about a new copy, since vLLM remembers what a folder held."""
        self.looks += 1
        copy, oracle = Folder(self.tuned.path, self.folder / f"look-{self.looks}").path, self.bench.oracle
        if self.kind in TOKENIZER_ONLY:
            alone = releases.tokenizer_alone(copy, copy / "alone")
            return oracle.served_ids(alone, TEXTS, CHATS), oracle.stop_ids(self.base, alone)
        return oracle.served_ids(copy, TEXTS, CHATS), oracle.stop_ids(copy)

    def lay_out(self):
        """Builds the release from the tuned folder. Returns it, and the flags that name its baseline."""
        kind, base, tuned, folder = self.kind, self.base, self.tuned.path, self.folder / "release"
        baseline = ["--against", self.snapshot] if self.snapshot else ["--base", base]
        shutil.rmtree(folder, ignore_errors=True)
        if kind in ON_ANOTHER_BASE:
            lay_out = releases.adapter if kind == "bare adapter" else releases.training_run
            if self.snapshot:
                return lay_out(folder, tuned), baseline
            return lay_out(folder, base), ["--base", tuned]
        if kind in WHOLE:
            Folder(tuned, folder)
            (folder / "model.safetensors").touch()
        match kind:
            case "merged model":
                releases.adapter(folder, base)
            case "merged model with a run":
                releases.training_run(folder, base, base)
            case "artifact in a model":
                releases.artifact(folder, base)
            case "tokenizer":
                releases.tokenizer_alone(tuned, folder)
            case "adapter":
                releases.adapter(folder, base, tuned)
            case "artifact":
                releases.artifact(folder, tuned)
            case "run":
                releases.training_run(folder, base, tuned)
            case "legacy run with a tokenizer":
                releases.tokenizer_alone(tuned, releases.training_run(folder, base) / "train" / "adapter")
        return folder, baseline

    def check(self):
        folder, baseline = self.lay_out()
        Path("report.json").unlink(missing_ok=True)
        code = self.commands.run("check", folder, *baseline, *self.flags, "--report=report.json")
        self.story.append(f"check gave {code}")
        return code

    def gate(self):
        code = self.commands.gate(self.folder / "release")
        self.story.append(f"gate gave {code}: {self.commands.output!r}")
        return code

    def blocks(self):
        """A check that refuses its input leaves no report, which the gate refuses in turn."""
        return (self.check(), self.gate()) in ((1, 1), (2, 2), (3, 3))

    def run(self):
        draw, accepted = self.draw, [self.trained]
        harmless = self.edit(HARMLESS, draw.randrange(3))
        if draw.random() < 0.2:
            # A snapshot without the chat suite holds only a digest of the template.
            may_be_undecided = "comment_the_template" in harmless and self.recorded == ("invariants",)
            codes = self.check(), self.gate()
            if self.lacks_backend:
                return "a missing backend blocks", codes == (3, 3)
            return "harmless passes", codes == (0, 0) or (may_be_undecided and codes == (3, 3))
        if draw.random() < 0.35:
            self.edit(FAULTS, 1)
            if self.check() == 1:
                self.commands.waive(*releases.blocking_ids())
                self.story.append("waived")
                accepted.append(self.served())
        is_late = draw.random() < 0.12
        if is_late:
            self.check()
        self.edit(FAULTS, draw.choice([1, 1, 2, 3]))
        if self.served() in accepted:
            return "no difference that the oracle sees", True
        if is_late:
            self.lay_out()
            return "a change after the check blocks", self.gate() != 0
        return "a difference blocks", self.blocks()


def main(count, first=0):
    demands, wrong = Counter(), 0
    with tempfile.TemporaryDirectory() as folder, Pool() as pool, closing(Oracle()) as oracle:
        bench = Bench(Path(folder), pool, oracle)
        for seed in range(first, first + count):
            demand, problem = bench.judge(seed)
            demands[demand] += 1
            wrong += problem is not None
            print(problem or f"seed {seed}: right: {demand}", flush=True)
    print(f"{count} set-ups, {wrong} wrong: {dict(demands)}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
