"""`vllm serve` takes no NAME@REVISION, so only its flags can make it load the commit that was checked."""

from contextlib import suppress

from parity.backends.serve_args import ServeFlags
from parity.backends.worker.vllm_flags import MODEL
from parity.errors import InputError
from parity.models.locate import Model, find_model
from parity.models.release import folder_kind


def unserved_revision(model: Model, flags: ServeFlags) -> str | None:
    """Says why these flags may load another commit than this model's. No flags say nothing of a server."""
    if model.hub_id in (None, model.name) or not flags.flags or MODEL in flags.files:
        return None
    if folder_kind(model) == "adapter":
        if all(path != model.hub_id for _, path in flags.adapters()):
            return None
        served, fix = "main", f"Download it with --revision {model.revision}, and serve that folder"
    else:
        served, fix = str(flags.value("--revision") or "main"), f"Serve with --revision {model.revision}"
    if served in (model.revision, model.name.partition("@")[2]):
        return None
    with suppress(InputError):
        found = find_model(f"{model.hub_id}@{served}")
        if found.revision == model.revision and not found.may_be_stale:
            return None
    return f"with these flags vLLM loads {model.hub_id}@{served}, and {model.name} was checked instead. {fix}"
