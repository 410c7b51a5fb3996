"""A package index in a folder, with made-up releases, for the faults that no real index has on demand."""

import zipfile
from pathlib import Path


class Index:
    def __init__(self, folder: Path):
        self.folder, self.url = folder, folder.as_uri()
        for helper in ("jinja2", "sentencepiece", "protobuf"):
            self.wheel(helper, "1.0")

    def wheel(self, package, version, source="", metadata="", yanked=False):
        path = self._listed(package, f"{package}-{version}-py3-none-any.whl", yanked)
        info = f"{package}-{version}.dist-info"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{package}/__init__.py", source)
            head = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", head + metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")

    def source(self, package, version, setup):
        with zipfile.ZipFile(self._listed(package, f"{package}-{version}.zip", False), "w") as archive:
            archive.writestr(f"{package}-{version}/setup.py", setup)

    def _listed(self, package, name, yanked):
        (self.folder / package).mkdir(parents=True, exist_ok=True)
        with (self.folder / package / "index.html").open("a") as page:
            page.write(f'<a href="{name}"{" data-yanked" * yanked}>{name}</a>\n')
        return self.folder / package / name
