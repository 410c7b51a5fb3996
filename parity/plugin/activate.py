"""Sets a `--parity` run up.

One `Service` holds the workers and the results. It lives in pytest's main process, and xdist's
workers reach it through a socket, so vLLM starts once and the report is the same for any `-n`.
"""

from contextlib import ExitStack

import pytest

from parity import redaction
from parity.backends.worker.collector import collect_seldom
from parity.errors import InputError
from parity.plugin import redacting
from parity.plugin.collection import Collection
from parity.plugin.link import LINK, Link


def activate(config: pytest.Config) -> None:
    choice = ExitStack()
    choice.enter_context(redaction.redacting(config.option.parity_redact, config.option.parity_show_text))
    config.add_cleanup(choice.close)
    if redaction.is_redacting():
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
