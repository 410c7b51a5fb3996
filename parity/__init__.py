"""Prove that a model is served the token IDs it was trained on.

pytest imports this module on every run, through the plugin's entry point, so each
public name is imported only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parity.api.report import Report as Report
    from parity.api.report import load_report as load_report
    from parity.api.running import check as check
    from parity.api.running import diff as diff
    from parity.api.running import record as record
    from parity.api.running import scan as scan
    from parity.callback.trainer_callback import ParityCallback as ParityCallback
    from parity.errors import InputError as InputError
    from parity.errors import ParityError as ParityError
    from parity.plugin.fixture import ParityFixture as ParityFixture
    from parity.records import records_to_jsonl as records_to_jsonl
    from parity.report.finding import Finding as Finding
    from parity.runtime import Artifact as Artifact
    from parity.runtime import load_artifact as load_artifact
    from parity.runtime import require_parity as require_parity
    from parity.runtime import save_artifact as save_artifact
    from parity.tokenizer import Tokenizer as Tokenizer
    from parity.tokenizer import UnsupportedTokenizerError as UnsupportedTokenizerError
    from parity.tokenizer import maybe_patch as maybe_patch
    from parity.tokenizer import patch_transformers as patch_transformers
    from parity.tokenizer import swap as swap
    from parity.tokenizer import unpatch_transformers as unpatch_transformers
    from parity.training import BPETokenizer as BPETokenizer

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "api.report": "Report load_report",
    "api.running": "check diff record scan",
    "callback.trainer_callback": "ParityCallback",
    "errors": "InputError ParityError",
    "plugin.fixture": "ParityFixture",
    "records": "records_to_jsonl",
    "report.finding": "Finding",
    "runtime": "Artifact load_artifact require_parity save_artifact",
    "tokenizer": (
        "Tokenizer UnsupportedTokenizerError maybe_patch patch_transformers swap unpatch_transformers"
    ),
    "training": "BPETokenizer",
}
_HOMES = {name: f"parity.{module}" for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'parity' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
