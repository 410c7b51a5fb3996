"""Collects an item for each model, suite and backend, and one for each regression case."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from parity.plugin.link import LINK
from parity.storage import REGRESSION_SUFFIX, SUITE_SUFFIX

PROPERTIES = {key: f"parity_{key}" for key in ("model", "suite", "backend")}
"""These name, on a test's report, the cell that the test stood for."""


def settle(result: dict[str, Any]) -> None:
    if result["status"] == "fail":
        pytest.fail(result["message"], pytrace=False)
    if result["status"] == "skip":
        pytest.skip(result["message"])


class ParityItem(pytest.Item):
    def __init__(self, *, request: dict[str, Any], **keywords: Any) -> None:
        super().__init__(**keywords)
        self.request = request
        self.add_marker("parity")

    def runtest(self) -> None:
        settle(self.config.stash[LINK].ask(**self.request))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid.rpartition("/")[2]


class NamedModel(pytest.Collector):
    """The cells of a model that --parity-model names, or of a suite file's."""

    def collect(self) -> Iterator[pytest.Item]:
        source = {"path": str(self.path)} if isinstance(self, pytest.File) else {"model": self.name}
        plan = self.config.stash[LINK].ask("plan", **source)
        if plan["status"] == "fail":
            raise self.CollectError(plan["message"])
        for suite, backend in plan["cells"]:
            request = {"request": "cell", "model": plan["model"], "suite": suite, "backend": backend}
            item = ParityItem.from_parent(self, name=f"{suite}[{backend}]", request=request)
            item.user_properties += [(name, request[key]) for key, name in PROPERTIES.items()]
            yield item


class SuiteFile(NamedModel, pytest.File):
    pass


class RegressionFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        request = {"request": "replay", "path": str(self.path)}
        yield ParityItem.from_parent(self, name="replay", request=request)


def _cell_of(item: pytest.Item) -> dict[str, Any] | None:
    return item.request if isinstance(item, ParityItem) and item.request["request"] == "cell" else None


def is_users_test(item: pytest.Item) -> bool:
    takes_fixture = "parity_check" in getattr(item, "fixturenames", ())
    return (takes_fixture or item.get_closest_marker("parity") is not None) and _cell_of(item) is None


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._models: list[str] = list(dict.fromkeys(config.getoption("parity_model")))
        self._link = config.stash[LINK]

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.name.endswith(SUITE_SUFFIX):
            if not self._models or parent.session.isinitpath(file_path):
                return SuiteFile.from_parent(parent, path=file_path)
            self._link.ask("passed_over", name=file_path.name)
        if file_path.name.endswith(REGRESSION_SUFFIX):
            return RegressionFile.from_parent(parent, path=file_path)
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        for model in self._models:
            items += session.genitems(NamedModel.from_parent(session, name=model, nodeid=f"parity::{model}"))
        # Before any is deselected, so that the report knows what was left out.
        tests = [item.nodeid for item in items if is_users_test(item)]
        yield
        cells = [] if session.config.option.collectonly else list(filter(None, map(_cell_of, items)))
        self._link.ask("selected", tests=tests, cells=cells)
