"""`python -m benchmarks.training`: races the trainers, and prints the table."""

import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import click

from benchmarks.corpora import DATA, corpus
from benchmarks.environments import python_with
from benchmarks.harness import RunFailedError, in_fresh_process
from benchmarks.pages import markdown_table, number, publish_tables
from benchmarks.training_engines import OURS, TRAINERS
from parity.storage import write_atomically

CORPORA = {"English and code": ("english", "code"), "Chinese": ("chinese",)}
TARGETS = {8192: 1, 32768: 2}
"""For each size of vocabulary, the least ratio to the fastest peer."""
CONTENDER = 2
"""A peer that takes this many times the fastest peer's best is not run again."""
_TIMEOUT = 600


@dataclass
class Entry:
    name: str
    seconds: list[float] = field(default_factory=list)
    memory: int = 0
    version: str = ""
    tokens: frozenset[str] = frozenset()
    failure: str = ""


@dataclass
class Race:
    title: str
    path: Path
    size: int
    threads: int
    entries: list[Entry] = field(default_factory=lambda: [Entry(name) for name in TRAINERS])
    """The runs of each trainer, with ours first."""

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.title}, {self.size // 1024}k, {threads}"

    @property
    def peers(self) -> list[Entry]:
        return [entry for entry in self.entries[1:] if entry.seconds]

    def run_round(self) -> None:
        best = min((min(peer.seconds) for peer in self.peers), default=0.0)
        for entry in self.entries:
            if not (entry.failure or (entry in self.peers and min(entry.seconds) > CONTENDER * best)):
                self._run(entry)
        ours = self.entries[0]
        if ours.failure or len(ours.tokens) != self.size:
            raise click.ClickException(f"{self}: {ours.failure or f'we learned {len(ours.tokens)} tokens'}")

    def _run(self, entry: Entry) -> None:
        request = {"name": entry.name, "corpus": str(self.path), "size": self.size, "threads": self.threads}
        try:
            python = sys.executable if entry.name == OURS else python_with(*TRAINERS[entry.name].environment)
            result = in_fresh_process(python, "benchmarks.training_engines", request, _TIMEOUT)
        except (RunFailedError, subprocess.CalledProcessError) as error:
            entry.failure = str(error)
        else:
            entry.seconds.append(result["seconds"])
            entry.memory = max(entry.memory, result["memory"])
            entry.version, entry.tokens = result["version"], frozenset(result["tokens"])

    def speeds(self) -> list[str]:
        megabytes, target = self.path.stat().st_size / 1e6, TARGETS[self.size]
        cells = [number(megabytes / min(entry.seconds)) if entry.seconds else "" for entry in self.entries]
        if not self.peers:
            return [*cells, "", ""]
        ratio = min(min(peer.seconds) for peer in self.peers) / min(self.entries[0].seconds)
        return [*cells, f"**{number(ratio)}×**", f"{target}× {'met' if ratio >= target else '**short**'}"]

    def memories(self) -> list[str]:
        cells = [f"{entry.memory / 1e6:.0f}" if entry.seconds else "" for entry in self.entries]
        least = min((peer.memory for peer in self.peers), default=0)
        return [*cells, f"**{number(least / self.entries[0].memory)}×**" if least else ""]


def _joined(names: tuple[str, ...]) -> Path:
    path = DATA / f"training-{'-'.join(names)}.txt"
    write_atomically(path, b"".join(corpus(name).read_bytes() for name in names))
    return path


def _markdown(races: list[Race], not_run: list[str]) -> str:
    shares: dict[str, list[float]] = {}
    for race in races:
        not_run += [
            f"{entry.name} on {race}: `{entry.failure[:100]}`" for entry in race.entries if entry.failure
        ]
        for peer in race.peers:
            share = len(peer.tokens & race.entries[0].tokens) / race.size
            shares.setdefault(f"{peer.name} {peer.version}", []).append(share)
    alike = ", ".join(f"{peer} {min(found):.1%}" for peer, found in shares.items())
    parts = [
        markdown_table(
            ["MB/s", *TRAINERS, "Ratio", "Target"], *([str(race), *race.speeds()] for race in races)
        ),
        markdown_table(
            ["Peak memory, MB", *TRAINERS, "Ratio"], *([str(race), *race.memories()] for race in races)
        ),
        f"The share of our tokens that each peer learned too, at its lowest: {alike}.",
        *(f"Not run: {line}" for line in not_run),
    ]
    return "\n\n".join(parts) + "\n"


def race_trainers(rounds: int, publish: bool) -> None:
    races, not_run = [], []
    for title, names in CORPORA.items():
        try:
            path = _joined(names)
        except (OSError, subprocess.CalledProcessError) as error:
            not_run.append(f"{title}, whose text comes from Debian's packages, through apt-get ({error})")
            continue
        races += [Race(title, path, size, threads) for threads in (1, 2) for size in TARGETS]
    # Round by round, so that a busy minute spoils one run of many races, not every run of one.
    with click.progressbar(races * rounds, label="Training", file=sys.stderr) as heats:
        for race in heats:
            race.run_round()
    tables = _markdown(races, not_run)
    click.echo(tables)
    if publish:
        publish_tables("training.md", "training", tables)


@click.command()
@click.option(
    "--rounds", default=5, type=click.IntRange(1), show_default=True, help="Runs of each contender."
)
@click.option("--publish", is_flag=True, help="Write the tables into docs/training.md.")
def main(rounds: int, publish: bool) -> None:
    """Races our trainer against its peers."""
    race_trainers(rounds, publish)


if __name__ == "__main__":
    main()
