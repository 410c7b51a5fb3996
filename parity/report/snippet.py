"""Writes a finding as a standalone program for an upstream bug report. It needs nothing of ours."""

import json

from msgspec.structs import asdict

from parity.backends import BackendInfo, kind_of
from parity.backends.table import BUILT_IN, IMPORT_TRANSFORMERS
from parity.backends.worker.api_forms import api_request
from parity.backends.worker.wire_form import wire_messages
from parity.cases import ApiChat, Case
from parity.cases.example import Example
from parity.cases.snippets import literal


def _as_comment(case: Case, backend: BackendInfo) -> str:
    """Describes the case for a side that is a server, or that has no short call."""
    request = api_request(asdict(case.as_asked(True))) if isinstance(case, ApiChat) else case.http_request()
    if request is None or backend.traits.get("program"):  # The request is spelled for vLLM.
        return f"# {literal(case)}"
    path, fields = request
    if "messages" in fields:
        fields = fields | {"messages": wire_messages(fields["messages"])}
    body = json.dumps({name: value for name, value in fields.items() if value is not None})
    return f"# POST {path} " + body.replace("##", "#\\u0023")


def _asking(case: Case, backend: BackendInfo, model: str | None) -> list[str]:
    """Returns the lines that load a model as the backend does, and ask it the case."""
    built_in = BUILT_IN.get(kind_of(backend.name))
    loader = built_in.snippet if built_in and model is not None else None
    call = case.snippet(loader.library) if loader else None
    if loader is None or call is None:
        return [_as_comment(case, backend)]
    mode = "auto" if backend.uses_harmony else backend.mode or "auto"
    return [*(line.format(model=literal(model), mode=literal(mode)) for line in loader.lines), call]


def render_snippet(
    example: Example, sides: list[tuple[BackendInfo, str | None]], on_saved_copy: bool = False
) -> str | None:
    """Writes the program, or returns None if the finding has no input. `sides` has each backend's model."""
    case = example.case
    if not isinstance(case, Case):
        return None
    blocks: list[str] = []
    for (backend, model), result in zip(sides, example.sides, strict=False):
        lines = [f"# {literal({kind_of(backend.name): backend.versions})}"]
        if on_saved_copy and blocks:
            saving = f'AutoTokenizer.from_pretrained({literal(model)}).save_pretrained("saved")'
            lines += [IMPORT_TRANSFORMERS, saving, *_asking(case, backend, "saved")]
        else:
            lines += _asking(case, backend, model)
        seen = (result.error or result.text) if result.ids is None else result.ids
        blocks.append("\n".join([*lines, f"# gave {literal(seen)}"]))
    return "\n\n".join(blocks) + "\n"
