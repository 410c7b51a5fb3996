import os

import pytest

from tests.release.setups import lay_out


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The working folder, with the set-ups' models, data and plug-ins. IDs digest their relative paths."""
    site = lay_out(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path
