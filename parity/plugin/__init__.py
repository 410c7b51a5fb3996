"""The pytest plugin's entry point. Without `--parity` it registers its options and imports nothing more."""

from functools import partial
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from parity.plugin.fixture import ParityFixture

_OFF = "a parity test: run pytest with --parity"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("parity", "tokenizer parity").addoption
    switch, repeated = partial(add, action="store_true"), partial(add, action="append", default=[])
    switch("--parity", help="Collect *.parity.toml and *.parity.json, and run tests marked `parity`.")
    repeated("--parity-model", metavar="MODEL", help="Check this model, in place of the suite files' models.")
    repeated("--parity-backend", metavar="BACKEND", help="Use these backends, in place of the suite files'.")
    add(
        "--parity-serve-args",
        metavar='"ARGS"',
        help="The flags of your `vllm serve` line, in place of the suite files'. Join them on with `=`.",
    )
    repeated(
        "--parity-api",
        choices=("chat", "responses", "messages"),
        help="Send chats by these APIs, in place of the suite files'.",
    )
    add("--parity-report", metavar="FILE", help="Write the JSON report here.")
    switch("--parity-strict", help="Fail what did not run, even where it is marked optional.")
    switch("--parity-update", help="Record each suite file's snapshot again, to accept a change.")
    add("--parity-depth", choices=("quick", "full"), help="`full` adds every Unicode scalar value.")
    switch("--parity-no-cache", help="Neither read nor write the cached answers to built-in probes.")
    switch("--parity-redact", help="Withhold your own text, as is the default in CI.")
    switch("--parity-show-text", help="Show your own text in CI too.")
    switch("--parity-warnings-as-errors", help="Fail on warnings too.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Removes an older report first of all, since a bad option or conftest.py ends a run without one."""
    options = early_config.known_args_namespace
    if getattr(options, "parity_report", None) and not (options.collectonly or options.help):
        from parity.errors import InputError
        from parity.report.files import withdraw_report

        try:
            withdraw_report(early_config.invocation_params.dir / options.parity_report)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "parity: a tokenizer parity test, which runs only with --parity")
    if config.getoption("parity"):
        from parity.plugin.activate import activate

        activate(config)
    elif given := next(
        (name for name, value in vars(config.option).items() if name.startswith("parity_") and value), None
    ):
        raise pytest.UsageError(f"--{given.replace('_', '-')} does nothing without --parity. Add it.")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("parity") and not item.config.getoption("parity"):
        pytest.skip(_OFF)


@pytest.fixture
def parity_check(request: pytest.FixtureRequest) -> "ParityFixture":
    """Compares backends on your own inputs, by its methods `encode`, `decode`, `stream` and `chat`."""
    if not request.config.getoption("parity"):
        pytest.skip(_OFF)
    from parity.plugin.fixture import ParityFixture

    return ParityFixture(request)
