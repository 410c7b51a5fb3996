"""Guards for training and serving code, which run in the caller's own process."""

from parity.runtime.artifacts import load_artifact, save_artifact
from parity.runtime.guard import require_parity

__all__ = ["load_artifact", "require_parity", "save_artifact"]
