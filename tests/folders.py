"""Copies of a model's tokenizer files, to be damaged on purpose."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

from parity.models.files import list_files


class Folder:
    def __init__(self, source: Path, path: Path):
        self.path = path
        for name in list_files(source):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, path / name)

    def __str__(self):
        return str(self.path)

    __fspath__ = __str__

    def __truediv__(self, name):
        return self.path / name

    def read(self, name):
        return json.loads((self / name).read_bytes()) if (self / name).exists() else {}

    @contextmanager
    def editing(self, name="tokenizer.json"):
        document = self.read(name)
        yield document
        (self / name).write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")

    def set(self, name="tokenizer_config.json", **values):
        with self.editing(name) as document:
            document.update(values)
        return self

    def add_token(self, content, **flags):
        with self.editing() as document:
            ids = [*document["model"]["vocab"].values(), *(each["id"] for each in document["added_tokens"])]
            plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
            document["added_tokens"].append({"id": max(ids) + 1, "content": content, **plain, **flags})
        with self.editing("tokenizer_config.json") as config:
            config.get("added_tokens_decoder", {})[str(max(ids) + 1)] = {"content": content, **plain, **flags}
        return self

    @property
    def template(self):
        path = self / "chat_template.jinja"
        return path.read_text() if path.exists() else self.read("tokenizer_config.json")["chat_template"]

    def set_template(self, text):
        (self / "chat_template.jinja").write_text(text)
        with self.editing("tokenizer_config.json") as config:
            config.pop("chat_template", None)
        return self

    def resave(self, **options):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(str(self), **options)
        for name in list_files(self.path):
            if not name.endswith("config.json") or name == "tokenizer_config.json":
                (self / name).unlink()
        tokenizer.save_pretrained(str(self))
        return self
