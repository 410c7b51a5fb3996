"""The same scan on Ray Data. This machine reads the corpus; the cluster encodes and compares it.

No node needs the data or the model on its disk, and only tallies come back.
"""

import logging
import os
import re
import socket
import tempfile
import weakref
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from parity.backends import SWITCHES, Loaded, Pool, RefusedError
from parity.backends.backend import TIMEOUT_VARIABLE
from parity.errors import InputError, NotRunError
from parity.models import Model
from parity.models.files import MISTRAL_WEIGHTS, matches
from parity.models.locate import model_in_folder
from parity.scan.batch import Batch
from parity.scan.checker import Checker, Plan
from parity.scan.store import Store, code_version, compressed, decompressed
from parity.scan.tally import Tally
from parity.scan.tokens import identify
from parity.storage import cache_folder

_MOST_BLOCKS = 20_000
_RETRIES = 5
_CONNECT_SECONDS = 10


class _Order(msgspec.Struct):
    """What a worker is sent, once."""

    code: str
    plan: Plan
    folder_name: str
    files: dict[str, bytes]
    environment: dict[str, str | None]
    cache: bool


def check_address(address: str) -> None:
    """Called before any work. Ray itself would wait for minutes on an address where nothing listens."""
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray. Install the `ray` extra of tokenizer-parity, or leave it out.")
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


class _Shelf:
    """Runs beside the command. A batch can be fetched again, which is what lets a worker die."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def fetch(self, number: int) -> bytes:
        return (self._folder / str(number)).read_bytes()


class ScanWorker:
    """Loads the tokenizers once, in processes of their own as on one machine."""

    def __init__(self, shelf: Any, order_reference: list[Any]) -> None:
        import ray

        order = msgspec.msgpack.decode(ray.get(order_reference[0]), type=_Order)
        for name, value in order.environment.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        os.environ["RAYON_NUM_THREADS"] = "1"  # Each of a node's other cores has a worker of its own.
        self._shelf, self._pool, self._not_run = shelf, Pool(), dict[str, str]()
        self._checker: Checker | None = None
        store = Store(cache_folder() if order.cache else None)
        for clean_up in (self._pool.close, store.trim):
            weakref.finalize(self, clean_up)
        model, plan, sides = _unpack_model(order, self._pool.new_folder()), order.plan, {}
        for name in (plan.reference, *plan.backends):
            try:
                sides[name] = self._load(name, model, order)
            except (NotRunError, RefusedError, InputError) as error:
                self._not_run[name] = f"on a Ray node, {error}"
        if plan.reference in sides:
            self._checker = Checker(plan, sides, 1, store)

    def _load(self, name: str, model: Model, order: _Order) -> Loaded:
        plan = order.plan
        if order.code != code_version():
            raise NotRunError("tokenizer-parity is not the version that runs here. Install the same one")
        side = self._pool.load(name, model, plan.load_options, reference=name == plan.reference)
        if side.refusal is not None or identify(side, plan.reference) != plan.tokenizers[name]:
            versions = ", ".join(f"{package} {each}" for package, each in side.info.versions.items())
            raise NotRunError(
                f"{name} loads another tokenizer than here ({side.refusal or versions}). "
                "Install the same versions on every node"
            )
        return side

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        import ray

        tally = Tally(batches=1)
        if self._checker is not None:
            packed = ray.get(self._shelf.fetch.remote(int(row["item"])))
            encoded = decompressed(msgspec.msgpack.decode(packed, type=tuple[int, bytes]))
            tally = self._checker.check(msgspec.msgpack.decode(encoded, type=Batch))
        tally.not_run |= self._not_run
        return {"tally": tally.to_bytes()}


def _unpack_model(order: _Order, scratch: Path) -> Model:
    folder = scratch / order.folder_name
    for name, content in order.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return model_in_folder(folder)


def _order(model: Model, plan: Plan, cache: bool) -> bytes:
    files = {
        name: b"" if matches(name, MISTRAL_WEIGHTS) else (model.folder / name).read_bytes()
        for name in model.files
    }
    # transformers picks some classes by the name's spelling.
    folder_name = re.sub(r"[^\w.-]", "_", model.source)[-200:].lstrip(".")
    environment = {name: os.environ.get(name) for name in (*SWITCHES, TIMEOUT_VARIABLE)}
    return msgspec.msgpack.encode(_Order(code_version(), plan, folder_name, files, environment, cache))


def _spool(batches: Iterable[Batch], folder: Path) -> int:
    count = 0
    for count, batch in enumerate(batches, 1):
        try:
            packed = compressed(msgspec.msgpack.encode(batch))
            (folder / str(count - 1)).write_bytes(msgspec.msgpack.encode(packed))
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
    address: str, model: Model, plan: Plan, batches: Iterable[Batch], workers: int | None, cache: bool
) -> Generator[Tally]:
    """In the order of the batches."""
    with _connected(address) as ray, tempfile.TemporaryDirectory(prefix="parity-") as folder:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if not (count := _spool(batches, Path(folder))):
            return
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        survives = {"max_restarts": _RETRIES, "max_task_retries": _RETRIES}
        shelf = ray.remote(_Shelf).options(num_cpus=0, scheduling_strategy=here, **survives).remote(folder)
        cores = int(ray.cluster_resources().get("CPU", 0))
        results = ray.data.from_items(list(range(count)), override_num_blocks=min(count, _MOST_BLOCKS)).map(
            ScanWorker,
            fn_constructor_args=(shelf, [ray.put(_order(model, plan, cache))]),
            compute=ray.data.ActorPoolStrategy(size=min(workers or cores or 1, count)),
            num_cpus=1,
            **survives,
        )
        try:
            for row in results.iter_rows():
                yield Tally.from_bytes(row["tally"])
        except ray.exceptions.RayError as error:
            yield Tally(
                not_run={plan.reference: f"the Ray job failed ({_last_line(error)}). Scan again to resume"}
            )
