"""Works out which files a server reads, given the flags that name a tokenizer, a template or an adapter."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from parity.backends import traits_of
from parity.backends.serve_args import CHAT_TEMPLATE, TOKENIZER, ServeFlags
from parity.backends.sglang_args import as_vllm_flags, read_sglang_flags
from parity.errors import InputError
from parity.models import Model
from parity.models.locate import checked
from parity.models.release import Release
from parity.models.retemplated import with_template
from parity.run.baseline.snapshot_file import Snapshot, read_snapshot
from parity.run.target import Target


def flags_of(target: Target, backend: str) -> ServeFlags:
    """Returns the flags that a server is started with, under vLLM's names."""
    if traits_of(backend).takes_sglang_args:
        return as_vllm_flags(read_sglang_flags(target.sglang_args))
    return target.serve_flags()


def checked_flags(target: Target) -> ServeFlags:
    """Returns no flags unless a backend starts with them, since only then does the gate demand them."""
    servers = [each for each in (target.reference, *target.backends) if traits_of(each).takes_flags]
    vllm_first = sorted(servers, key=lambda each: traits_of(each).takes_sglang_args)
    return flags_of(target, vllm_first[0]) if servers else ServeFlags()


def recorded_template(snapshot: Snapshot) -> str | None:
    """Returns the template that training used, unless it had several or the snapshot holds none."""
    templates = snapshot.facts.chat_templates if snapshot.facts else {}
    return templates["default"] if list(templates) == ["default"] else None


def given_template(flags: ServeFlags) -> str | None:
    """vLLM takes a file, or else the template itself. A name of one of its own templates gives None."""
    given = str(flags.value(CHAT_TEMPLATE) or "")
    with suppress(OSError, ValueError):
        return Path(given).read_text(encoding="utf-8")
    return given if "{" in given else None


def with_trained_template(
    model: Model, flags: ServeFlags, snapshot: Path, folder: Callable[[], Path]
) -> Model:
    """A folder's template is never served under `--chat-template`, so training's may take its place."""
    with suppress(InputError):  # The baseline's cell says what is wrong with the snapshot.
        if (given := given_template(flags)) and given == recorded_template(read_snapshot(snapshot)):
            return with_template(model, given, folder())
    return model


def as_served(model: Model, flags: ServeFlags, find: Callable[[str], Model], folder: Path) -> Model:
    """Returns the tokenizer that `vllm serve MODEL FLAGS` uses. The configs stay the model's."""
    served = model
    if named := flags.value(TOKENIZER):
        revision = flags.value("--tokenizer-revision") if not Path(str(named)).is_dir() else None
        served = replace(checked(find(f"{named}@{revision}" if revision else str(named))), host=model)
    template = given_template(flags)
    return with_template(served, template, folder) if template else served


def other_base_revision(flags: ServeFlags, release: Release) -> str | None:
    """vLLM serves an adapter on the `--revision` of its base, whatever the adapter's config says."""
    base, revision = release.served_base, flags.value("--revision")
    if not (base and base.hub_id and flags.adapters()) or revision == base.revision:
        return None
    name = f"{base.hub_id}@{revision}" if revision else base.hub_id
    return None if name == base.name else name


def loads_adapter(flags: ServeFlags, release: Release) -> bool:
    """Tells whether `--lora-modules` names this adapter, or a copy of it."""
    adapter, paths = release.adapter, [path for _, path in flags.adapters()]
    return adapter is not None and (adapter.hub_id in paths or bool(flags.copies_of(adapter)))
