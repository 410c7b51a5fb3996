"""The same scan on Ray Data. This machine reads the corpus; the cluster encodes and compares it.

No node needs the data or the model on its disk, and only tallies come back.
"""

import logging
import os
import re
import socket
import weakref
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from parity.backends import SGLANG_SWITCHES, SWITCHES, Loaded, Pool, RefusedError
from parity.backends.backend import TIMEOUT_VARIABLE
from parity.backends.extras import install_command
from parity.engine.batch import RowBatch
from parity.engine.checker import Checker, Settings
from parity.engine.tally import Tally
from parity.engine.tokens import identify
from parity.errors import InputError, NotRunError
from parity.models import Model
from parity.models.files import MISTRAL_WEIGHTS, matches
from parity.models.locate import model_in_folder
from parity.redaction import private, set_redacting
from parity.scratch import ScratchFolder
from parity.store import Store, code_version, usable_folder

_MOST_BLOCKS = 20_000
_RETRIES = 5
_CONNECT_SECONDS = 10


class _WorkerSetup(msgspec.Struct):
    """What a worker is sent, once."""

    code: str
    settings: Settings
    folder_name: str
    files: dict[str, bytes]
    environment: dict[str, str | None]
    cache: bool


def check_address(address: str) -> None:
    """Refuses a bad address at once. Ray itself would wait for minutes where nothing listens."""
    if find_spec("ray") is None:
        raise InputError(f"--ray needs Ray. Run `{install_command('ray')}`, or leave it out.")
    if address == "auto":
        return
    if not (parts := re.fullmatch(r"\[?([\w.:-]+?)]?:(\d{1,5})", address)) or int(parts[2]) >= 1 << 16:
        raise InputError(
            f"--ray {address!r} is neither `auto` nor the head's HOST:PORT. "
            "Run the scan on one of the cluster's nodes, since Ray Data does not work through ray://."
        )
    try:
        socket.create_connection((parts[1], int(parts[2])), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise _cannot_join(address, error) from None


def _cannot_join(address: str, error: Exception) -> NotRunError:
    return NotRunError(
        f"Ray at {address} cannot be joined ({_last_line(error)}). "
        "Check `ray status`, and run the scan on one of the cluster's nodes."
    )


class _BatchFiles:
    """Serves the batches from the command's machine. One can be fetched again if its worker dies."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._starts = Counter[str]()

    def fetch(self, number: int) -> bytes:
        return (self._folder / str(number)).read_bytes()

    def count_start(self, worker: str) -> int:
        """Notes that a worker is starting, and returns how often it has started before."""
        self._starts[worker] += 1
        return self._starts[worker] - 1


class ScanWorker:
    """Loads the tokenizers once, in processes of their own as on one machine."""

    def __init__(self, batch_files: Any, setup_reference: list[Any], most_restarts: int) -> None:
        import ray

        setup = msgspec.msgpack.decode(ray.get(setup_reference[0]), type=_WorkerSetup)
        for name, value in setup.environment.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        self._redacts = setup.settings.redact
        set_redacting(self._redacts)
        os.environ["RAYON_NUM_THREADS"] = "1"  # Each of a node's other cores has a worker of its own.
        self._batch_files, self._pool, self._not_run = batch_files, Pool(), dict[str, str]()
        self._checker: Checker | None = None
        # Ray Data restarts a worker without end, so a batch that always kills it would hang the scan.
        deaths = ray.get(batch_files.count_start.remote(ray.get_runtime_context().get_actor_id()))
        if deaths > most_restarts:
            self._not_run[setup.settings.reference] = (
                "a Ray worker kept dying. Look in Ray's logs for the cause, and scan again to resume"
            )
            return
        store = Store(usable_folder() if setup.cache else None)
        for clean_up in (self._pool.close, store.trim):
            weakref.finalize(self, clean_up)
        model, settings, sides = _unpack_model(setup, self._pool.new_folder()), setup.settings, {}
        for name in filter(None, (settings.reference, settings.pooling_reference, *settings.backends)):
            try:
                sides[name] = self._load(name, model, setup)
            except (NotRunError, RefusedError, InputError) as error:
                self._not_run[name] = f"on a Ray node, {error}"
        if problem := self._not_run.get(settings.pooling_reference or ""):
            self._not_run[settings.reference] = problem
        elif settings.reference in sides:
            describer = self._pool.load(settings.describer, model, settings.load_options, reference=True)
            self._checker = Checker(settings, sides, describer, 1, store)

    def _load(self, name: str, model: Model, setup: _WorkerSetup) -> Loaded:
        settings, is_reference = setup.settings, name == setup.settings.reference
        if setup.code != code_version():
            raise NotRunError("tokenizer-parity is not the version that runs here. Install the same one")
        side = self._pool.load(name, model, settings.load_options, reference=is_reference)
        if side.refusal is not None or identify(side, is_reference) != settings.tokenizers[name]:
            versions = ", ".join(f"{package} {each}" for package, each in side.info.versions.items())
            raise NotRunError(
                f"{name} loads another tokenizer than here ({side.refusal or versions}). "
                "Install the same versions on every node"
            )
        return side

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        import ray

        set_redacting(self._redacts)  # Ray may call this in another thread than the one that made the worker.
        tally = Tally(batches=1)
        if self._checker is not None:
            packed = ray.get(self._batch_files.fetch.remote(int(row["item"])))
            tally = self._checker.check(RowBatch.from_bytes(packed))
        tally.not_run |= self._not_run
        return {"tally": tally.to_bytes()}


def _unpack_model(setup: _WorkerSetup, scratch: Path) -> Model:
    folder = scratch / setup.folder_name
    for name, content in setup.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return model_in_folder(folder)


def _worker_setup(model: Model, settings: Settings, cache: bool) -> bytes:
    files = {
        name: b"" if matches(name, MISTRAL_WEIGHTS) else (model.folder / name).read_bytes()
        for name in model.files
    }
    # transformers picks some classes by the name's spelling.
    folder_name = re.sub(r"[^\w.-]", "_", model.source)[-200:].lstrip(".")
    environment = {name: os.environ.get(name) for name in (*SWITCHES, *SGLANG_SWITCHES, TIMEOUT_VARIABLE)}
    return msgspec.msgpack.encode(
        _WorkerSetup(code_version(), settings, folder_name, files, environment, cache)
    )


def _spool(batches: Iterable[RowBatch], folder: Path) -> int:
    count = 0
    for count, batch in enumerate(batches, 1):
        try:
            (folder / str(count - 1)).write_bytes(batch.to_bytes())
        except OSError as error:
            raise InputError(
                f"The batches for Ray cannot be written: {error.strerror}. Set TMPDIR to a folder with room."
            ) from None
    return count


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    import ray.data

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise _cannot_join(address, error) from None
    try:
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        yield ray
    finally:
        ray.shutdown()


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2][:300] or type(error).__name__


def tallies_on_ray(
    address: str,
    model: Model,
    settings: Settings,
    batches: Iterable[RowBatch],
    workers: int | None,
    cache: bool,
) -> Generator[Tally]:
    """Yields each batch's tally, in the order of the batches."""
    with _connected(address) as ray, ScratchFolder() as scratch:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if not (count := _spool(batches, scratch.path)):
            return
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        batch_files = (
            ray.remote(_BatchFiles)
            .options(num_cpus=0, scheduling_strategy=here, max_restarts=_RETRIES, max_task_retries=_RETRIES)
            .remote(str(scratch.path))
        )
        cores = int(ray.cluster_resources().get("CPU", 0))
        results = ray.data.from_items(list(range(count)), override_num_blocks=min(count, _MOST_BLOCKS)).map(
            ScanWorker,
            fn_constructor_args=(batch_files, [ray.put(_worker_setup(model, settings, cache))], _RETRIES),
            compute=ray.data.ActorPoolStrategy(size=min(workers or cores or 1, count)),
            num_cpus=1,
        )
        try:
            for row in results.iter_rows():
                yield Tally.from_bytes(row["tally"])
        except ray.exceptions.RayError as error:
            said = private(_last_line(error), type(error).__name__)
            yield Tally(not_run={settings.reference: f"the Ray job failed ({said}). Scan again to resume"})
