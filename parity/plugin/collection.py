"""Collects an item for each model, suite and backend, and one for each regression case."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from parity.plugin.link import LINK
from parity.storage import REGRESSION_SUFFIX, SUITE_SUFFIX

PROPERTY = "parity"
"""Names, on a test's report, what that test stood for."""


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


class _Model(pytest.Collector):
    source: dict[str, str]

    def collect(self) -> Iterator[pytest.Item]:
        plan = self.config.stash[LINK].ask("plan", **self.source)
        if "error" in plan:
            raise self.CollectError(plan["error"])
        for suite, backend in plan["cells"]:
            request = {"request": "cell", "model": plan["model"], "suite": suite, "backend": backend}
            item = ParityItem.from_parent(self, name=f"{suite}[{backend}]", request=request)
            item.user_properties += [
                (f"{PROPERTY}_{name}", request[name]) for name in ("model", "suite", "backend")
            ]
            yield item


class SuiteFile(_Model, pytest.File):
    @property
    def source(self) -> dict[str, str]:  # type: ignore[override]
        return {"path": str(self.path)}


class NamedModel(_Model):
    @property
    def source(self) -> dict[str, str]:  # type: ignore[override]
        return {"model": self.name}


class RegressionFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ParityItem.from_parent(
            self, name="replay", request={"request": "replay", "path": str(self.path)}
        )


def is_users_test(item: pytest.Item) -> bool:
    marked = item.get_closest_marker("parity") is not None or "parity_check" in getattr(
        item, "fixturenames", ()
    )
    return marked and not (isinstance(item, ParityItem) and item.request["request"] == "cell")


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
        cells = [
            item.request
            for item in items
            if isinstance(item, ParityItem) and item.request["request"] == "cell"
        ]
        self._link.ask("selected", tests=tests, cells=[] if session.config.option.collectonly else cells)
