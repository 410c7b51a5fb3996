"""`python -m benchmarks`: races the tokenizers, prints the tables and draws the chart."""

import subprocess
import sys

import click
import msgspec

from benchmarks import chart, race, table, training
from benchmarks.agent_chat import race_agent_chat
from benchmarks.cells import CELLS, MODELS
from benchmarks.corpora import DATA, corpus
from benchmarks.pages import DOCS, publish_tables
from benchmarks.waits import time_waits
from parity.errors import InputError, ParityError
from parity.storage import write_atomically

PARTS = ("encoding", "agent-chat", "waits", "training")
PUBLISHED = DATA / "published.json"


def _plan(models: list[str], cells: list[str]) -> tuple[table.Results, list[str]]:
    """Returns the engines that run in each cell, and a line for each thing that cannot run here."""
    not_run = []
    for model in list(models):
        try:
            race.model_file(model)
        except InputError as error:
            not_run.append(f"{model}: {error}")
            models.remove(model)
    for name in list(cells):
        try:
            corpus(CELLS[name].corpus)
        except (OSError, subprocess.CalledProcessError) as error:
            not_run.append(
                f"{CELLS[name].title}: its text comes from Debian's packages, through apt-get ({error})"
            )
            cells.remove(name)
    plan = {
        model: {name: field for name in cells if (field := race.entries(CELLS[name], model))}
        for model in models
    }
    return plan, not_run


def _race_tokenizers(models: list[str], cells: list[str], rounds: int, publish: bool) -> None:
    is_partial = (models, cells) != (list(MODELS), list(CELLS))
    if publish and is_partial and not PUBLISHED.exists():
        raise click.UsageError("There is no published run here to update. Leave out --model and --cell.")
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers would take seconds to import it.
    results, not_run = _plan(models, cells)
    # Round by round, so that a busy minute spoils one run of many cells, not every run of one.
    heats = [(model, name) for _ in range(rounds) for model in results for name in results[model]]
    with click.progressbar(heats, label="Measuring", file=sys.stderr) as progress:
        for model, name in progress:
            race.run_round(CELLS[name], model, results[model][name])

    if publish and is_partial:
        earlier = msgspec.json.decode(PUBLISHED.read_bytes(), type=table.Results)
        results = {model: earlier.get(model, {}) | results.get(model, {}) for model in earlier | results}
    runs = PUBLISHED if publish else DATA / "results.json"
    write_atomically(runs, msgspec.json.encode(results))
    drawing = (DOCS if publish else DATA) / "performance.svg"
    write_atomically(drawing, chart.svg(results).encode())
    click.echo(f"The chart is {drawing}, and every run is in {runs}.", err=True)
    _show("encoding", table.markdown(results, not_run), publish)


def _show(mark: str, tables: str, publish: bool) -> None:
    click.echo(tables)
    if publish:
        publish_tables("benchmarks.md", mark, tables)


@click.command()
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), help="Only this part.")
@click.option("--model", "models", multiple=True, type=click.Choice(list(MODELS)), help="Only this model.")
@click.option("--cell", "cells", multiple=True, type=click.Choice(list(CELLS)), help="Only this cell.")
@click.option(
    "--rounds", default=5, type=click.IntRange(1), show_default=True, help="Runs of each contender."
)
@click.option("--publish", is_flag=True, help="Write the results into docs/, keeping cells that did not run.")
def main(
    parts: tuple[str, ...], models: tuple[str, ...], cells: tuple[str, ...], rounds: int, publish: bool
) -> None:
    """Races our tokenizer against its peers, and times our commands. --model and --cell are of `encoding`."""
    parts = parts or (("encoding",) if models or cells else PARTS)
    try:
        if "encoding" in parts:
            _race_tokenizers(list(models or MODELS), list(cells or CELLS), rounds, publish)
        if "agent-chat" in parts:
            _show("agent-chat", race_agent_chat(rounds), publish)
        if "waits" in parts:
            _show("waits", time_waits(rounds), publish)
        if "training" in parts:
            training.race_trainers(rounds, publish)
    except (ParityError, subprocess.CalledProcessError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
