"""Sets a `--parity` run up.

One `Service` holds the workers and the results. It lives in pytest's main process, and xdist's
workers reach it through a socket, so vLLM starts once and the report is the same for any `-n`.
"""

import pytest

from parity.backends.worker.collector import collect_seldom
from parity.errors import InputError
from parity.plugin import redacting
from parity.plugin.collection import Collection
from parity.plugin.link import LINK, Link
from parity.redaction import set_redacting


def activate(config: pytest.Config) -> None:
    if config.getoption("parity_redact"):
        set_redacting(True)
        config.add_cleanup(lambda: set_redacting(False))
        config.pluginmanager.register(redacting, "parity-redacting")
    worker_input = getattr(config, "workerinput", None)
    if worker_input is not None:
        config.stash[LINK] = Link(address=worker_input["parity_address"])
    else:
        from parity.plugin.reporting import Reporting
        from parity.plugin.service import Service

        try:
            service = Service(config)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        config.add_cleanup(collect_seldom())
        config.stash[LINK] = Link(handle=service.handle)
        config.pluginmanager.register(Reporting(config, service), "parity-reporting")
    config.pluginmanager.register(Collection(config), "parity-collection")
