"""The smoke run: a check, and then the three modes on a real vLLM engine."""

from parity.smoke.cells import plan_smoke
from parity.smoke.engine import EngineOptions

__all__ = ["EngineOptions", "plan_smoke"]
