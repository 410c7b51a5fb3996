"""Backends answer cases, each in a worker process, and know nothing of suites or of each other."""

from parity.backends.backend import RefusedError
from parity.backends.local import Local
from parity.backends.pool import LoadOptions, Pool
from parity.backends.side import BackendInfo, FatalCaseError, Loaded, Recorded, Side
from parity.backends.spec import parse_backend
from parity.backends.table import Traits, kind_of, traits_of
from parity.backends.variables import SGLANG_SWITCHES, SWITCHES

__all__ = [
    "SGLANG_SWITCHES",
    "SWITCHES",
    "BackendInfo",
    "FatalCaseError",
    "LoadOptions",
    "Loaded",
    "Local",
    "Pool",
    "Recorded",
    "RefusedError",
    "Side",
    "Traits",
    "kind_of",
    "parse_backend",
    "traits_of",
]
