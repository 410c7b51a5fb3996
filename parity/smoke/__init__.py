"""The smoke run: a check, and then the three modes on a real vLLM engine."""

from parity.smoke.cells import SmokeCells
from parity.smoke.engine import EngineOptions

__all__ = ["EngineOptions", "SmokeCells"]
