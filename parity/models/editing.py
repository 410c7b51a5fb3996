"""Makes an edited copy of a model's tokenizer files. The model's own folder is never written to."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parity.models import files
from parity.models.files import TOKENIZER_CONFIG
from parity.models.locate import Model, model_in_folder

ABSENT = "<absent>"
"""A setting with this value is removed from the config."""


@dataclass(frozen=True)
class FolderEdit:
    files: tuple[tuple[str, Path | None], ...] = ()
    """The files to change: each name, with the file to put there or with None to leave it out."""
    settings: tuple[tuple[str, str], ...] = ()
    """The keys of tokenizer_config.json to change, each with its new value as JSON."""

    @staticmethod
    def setting(**values: Any) -> "FolderEdit":
        return FolderEdit(settings=tuple((key, json.dumps(value)) for key, value in values.items()))

    def apply(self, model: Model, folder: Path) -> Model:
        sources: dict[str, Path | None] = {name: model.folder / name for name in model.files}
        for name, source in (sources | dict(self.files)).items():
            is_weights = files.matches(name, files.MISTRAL_WEIGHTS)
            if source is None or not (is_weights or source.is_file()):
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if is_weights:
                (folder / name).touch()  # Only their presence matters.
            else:
                shutil.copyfile(source, folder / name)
        if self.settings:
            config = model.settings(TOKENIZER_CONFIG) | {
                key: json.loads(value) for key, value in self.settings
            }
            kept = {key: value for key, value in config.items() if value != ABSENT}
            (folder / TOKENIZER_CONFIG).write_text(json.dumps(kept))
        return model_in_folder(folder)
