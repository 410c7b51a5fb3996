"""What to check. A suite file is a `Target` in TOML, and the flags of `parity check` make one too."""

import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from parity.backends import LoadOptions, kind_of, traits_of
from parity.backends.serve_args import ServeFlags, read_serve_flags, split_serve_args
from parity.backends.sglang_args import read_sglang_flags, split_sglang_args
from parity.backends.spec import check_choice, is_built_in
from parity.backends.table import DEFAULT_BACKENDS, TRANSFORMERS, gguf_file_of
from parity.cases.operations.api_chat import Api, other_apis
from parity.cases.suites import BASELINE, BUILT_IN, INVARIANTS
from parity.cases.suites.suite import Depth
from parity.compare.inspected import ServedAs
from parity.data import ReadOptions
from parity.data.discovery import KINDS, Kind
from parity.data.remote import is_url, without_secrets
from parity.errors import InputError
from parity.gate import Policy
from parity.models.locate import folder_name
from parity.models.profiles import PROFILES
from parity.names import did_you_mean
from parity.records import Mode, Route, TableOptions
from parity.records.options import DateOrder, infer_mode
from parity.settings import convert, read_toml
from parity.storage import check_version

SUITE_VERSION = 1
DATA_KEYS: dict[Kind, str] = {kind: "tables" if kind == "table" else kind for kind in KINDS}
"""The key under which a suite file lists each kind of data."""
_SET_BY_EACH_CHAT = {
    *("messages", "conversation", "tools", "add_generation_prompt", "continue_final_message"),
    *("chat_template", "tokenize", "return_dict", "return_tensors"),
}
Positive = Annotated[int, msgspec.Meta(ge=1)]


class DataFile(ReadOptions, frozen=True, kw_only=True):
    file: str | list[str]
    """Files, folders or globs."""
    name: str | None = None

    @property
    def sources(self) -> list[str]:
        return [self.file] if isinstance(self.file, str) else self.file

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.__struct_fields__})


class TableFile(DataFile, frozen=True, kw_only=True):
    mode: Mode | None = None
    group_by: str | None = None
    order_by: str | None = None
    timestamp: str | None = None
    date_order: DateOrder | None = None
    max_sequences: Positive | None = None
    route: Route | None = None

    def options(self, route: Route | None, of_run: TableOptions | None) -> TableOptions:
        """A training run's own settings hold wherever none is given."""
        given = {
            name: value
            for name in TableOptions.__struct_fields__
            if (value := getattr(self, name)) is not None
        }
        if of_run is None or self.mode not in (None, of_run.mode):
            of_run = TableOptions(infer_mode(self.group_by, self.timestamp))
        return replace(of_run, **{"route": route or of_run.route, **given})


class Target(Policy, frozen=True, kw_only=True):
    version: int = SUITE_VERSION
    model: str
    backends: list[str] = msgspec.field(default_factory=lambda: list(DEFAULT_BACKENDS))
    reference: str = TRANSFORMERS
    against: str | None = None
    base: str | None = None
    suites: list[str] | None = None
    """The built-in suites to run. By default all of them run."""
    pin: list[str] | None = None
    """Makes a new snapshot hold only the answers of these suites."""
    depth: Depth = "quick"
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    profile: str | None = None
    context: Positive | None = None
    route: Route | None = None
    tables: list[TableFile] = []
    texts: list[DataFile] = []
    chats: list[DataFile] = []
    trained: list[DataFile] = []
    requests: list[DataFile] = []
    rollouts: list[DataFile] = []
    served_as: ServedAs | None = None
    """Whether clients send chats or completions. By default, chats where the model has a template."""
    apis: Annotated[list[Api], msgspec.Meta(min_length=1)] = msgspec.field(default_factory=lambda: ["chat"])
    """The APIs by which clients send chats."""
    tokenizer_mode: str = "auto"
    serve_args: str | list[str] = ""
    """What follows the model in `vllm serve MODEL ARGS`."""
    sglang_args: str | list[str] = ""
    """The flags of `sglang serve`, for the `sglang` backend."""
    template_kwargs: dict[str, Any] = {}
    """What training passed to the chat template."""
    served_model_name: str | None = None
    generate: bool = False
    trust_remote_code: bool = False
    optional: list[str] = []
    """`model`, or backends: under pytest, what may be missing without failing a test."""

    @property
    def under_test(self) -> list[str]:
        """The chosen backends, each once, without the reference."""
        return [name for name in dict.fromkeys(self.backends) if name != self.reference]

    @property
    def load_options(self) -> LoadOptions:
        flags, sglang_args = self.serve_flags(), split_sglang_args(self.sglang_args)
        return LoadOptions(
            self.trust_remote_code,
            flags.tokenizer_mode(self.tokenizer_mode),
            self.served_model_name,
            self.generate,
            split_serve_args(self.serve_args),
            (*flags.files.values(), *read_sglang_flags(sglang_args).files.values()),
            sglang_args=sglang_args,
            template_kwargs=msgspec.json.encode(self.template_kwargs).decode(),
        )

    def serve_flags(self) -> ServeFlags:
        """Reads the flags, and the files that they name, as they are now."""
        return read_serve_flags(split_serve_args(self.serve_args))

    @property
    def own_suites(self) -> dict[str, tuple[Kind, DataFile]]:
        """The user's data sets, each with its kind, by the name of its suite."""
        named: dict[str, tuple[Kind, DataFile]] = {}
        for kind, key in DATA_KEYS.items():
            for data in getattr(self, key):
                plain = f"{kind}:{data.name or _stem(without_secrets(data.sources[0]))}"
                names = (plain, *(f"{plain}-{count}" for count in range(2, len(named) + 2)))
                named[next(name for name in names if name not in named)] = kind, data
        return named

    def unused_settings(self) -> list[str]:
        """Returns a note for each setting that was given, and that nothing in this run can use."""
        chosen = {self.reference, *self.backends}
        has_server, names = any(traits_of(name).remote for name in chosen), {*chosen, *map(kind_of, chosen)}
        reasons = {
            "generate": self.generate and not has_server and "no backend is a server",
            "served_model_name": self.served_model_name and not has_server and "no backend is a server",
            "apis": other_apis(self.apis)
            and not any(
                traits_of(name).has_request_layer or not is_built_in(name) for name in self.under_test
            )
            and "no backend serves an API",
            "sglang_args": self.sglang_args
            and not any(traits_of(name).takes_sglang_args for name in chosen)
            and "no backend is `sglang`",
            "pin": self.pin and not self.against and "there is no snapshot",
            **{
                f"optional = {name}": "no backend has that name"
                for name in self.optional
                if name not in {"model", *names} and not is_built_in(name)
            },
        }
        return [f"`{name}` had no effect, since {reason}" for name, reason in reasons.items() if reason]

    def check(self, where: object = None) -> None:
        """Refuses what can be seen to be wrong before any work is done."""
        try:
            self._check()
        except InputError as error:
            raise InputError(f"{where}: {error}" if where else str(error)) from None
        self.validate(where)

    def _check(self) -> None:
        for name in (self.reference, *self.backends):
            check_choice(name)
        self.serve_flags().tokenizer_mode(self.tokenizer_mode)
        if self.served_as == "completions" and other_apis(self.apis):
            raise InputError(
                "--api is for chats, and --served-as completions says that none are sent. Drop one."
            )
        split_sglang_args(self.sglang_args)
        if taken := sorted(self.template_kwargs.keys() & _SET_BY_EACH_CHAT):
            raise InputError(f"Each chat sets `{taken[0]}` itself. Take it out of the template's arguments.")

        if any(not data.sources for key in DATA_KEYS.values() for data in getattr(self, key)):
            raise InputError("A `file` list is empty. Name a file, a folder or a glob.")
        known = [*BUILT_IN, INVARIANTS, BASELINE, *self.own_suites]
        for name in {INVARIANTS, BASELINE}.intersection(self.pin or ()):
            raise InputError(f"`{name}` has no answers to pin. Take it out of `pin`.")
        for name in (*(self.suites or ()), *(self.pin or ())):
            if name not in known:
                raise InputError(
                    f"There is no suite {name!r}.{did_you_mean(name, known)} Use {', '.join(known)}."
                )


def _stem(source: str) -> str:
    """A glob is named after the last of its parts that is no pattern."""
    stems = (part.partition(".")[0] for part in reversed(Path(source).parts))
    plain = (stem for stem in stems if stem.strip("/") and not set(stem) & set("*?["))
    return "stdin" if source == "-" else next(plain, "data")


def read_suite_file(path: Path) -> Target:
    """Reads a suite file. The paths in it are relative to the file."""
    document = read_toml(path)
    check_version({"version": SUITE_VERSION} | document, "version", SUITE_VERSION, "suite file", path)
    target = convert(document, Target, path)

    def beside(name: str) -> str:
        if is_url(name):
            return name
        given = os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        return given if Path(given).is_absolute() else os.path.relpath(path.parent / given)

    def folder_or_id(name: str) -> str:
        is_path = name.startswith((".", "/", "~")) or (name and (path.parent / name).exists())
        return folder_name(beside(name)) if is_path else name

    def backend(name: str) -> str:
        if file := gguf_file_of(name):
            return name.removesuffix(file) + beside(file)
        kind, _, python = name.partition("@")
        is_relative = python.startswith(".") or (
            "/" in python and (path.parent / python).exists() and python[0] != "/"
        )
        return f"{kind}@{beside(python)}" if is_relative and "://" not in kind else name

    def may_be_missing(name: str) -> bool:
        """A model in a folder that is here, such as out/modle, is a mistyped path, and no gated hub id."""
        owner, _, rest = target.model.partition("/")
        return name != "model" or not (owner and rest and (path.parent / owner).is_dir())

    data = {
        key: [replace(each, file=list(map(beside, each.sources))) for each in getattr(target, key)]
        for key in DATA_KEYS.values()
    }
    target = replace(
        target,
        model=folder_or_id(target.model),
        base=target.base and folder_or_id(target.base),
        against=target.against and beside(target.against),
        profile=target.profile
        if target.profile is None or target.profile in PROFILES
        else beside(target.profile),
        serve_args=list(split_serve_args(target.serve_args, path.parent)),
        sglang_args=list(split_sglang_args(target.sglang_args, path.parent)),
        reference=backend(target.reference),
        backends=list(map(backend, target.backends)),
        optional=[backend(name) for name in target.optional if may_be_missing(name)],
        **data,
    )
    target.check(path)
    return target.read_from(path)
