"""A model as it is with `--chat-template`: its own files, with another template in the place of theirs."""

import json
from dataclasses import replace
from pathlib import Path

from parity.models import files
from parity.models.files import TOKENIZER_CONFIG
from parity.models.locate import Model

_TEMPLATE, _KEY = "chat_template.jinja", "chat_template"


def _is_a_template(name: str) -> bool:
    return files.matches(name.partition("/")[0], ("chat_template*", "additional_chat_templates"))


def with_template(model: Model, template: str, folder: Path) -> Model:
    """Lays the model out in the empty `folder`, by links. A model that has that template stays as it is."""
    config, own = model.settings(TOKENIZER_CONFIG), model.folder / _TEMPLATE
    names = [name for name in model.files if _is_a_template(name)]
    if names == [_TEMPLATE] and own.read_bytes() == template.encode():
        return model
    if not names and config.get(_KEY) == template:
        return model
    for path in model.folder.iterdir():
        if path.name == TOKENIZER_CONFIG and _KEY in config:
            (folder / path.name).write_text(json.dumps({key: config[key] for key in config if key != _KEY}))
        elif not _is_a_template(path.name):
            (folder / path.name).symlink_to(path)
    (folder / _TEMPLATE).write_bytes(template.encode())
    kept = tuple(sorted({*model.files} - {*names} | {_TEMPLATE}))
    return replace(model, folder=folder, files=kept, hub_id=None, revision=None)
