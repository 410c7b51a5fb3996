"""Guards for training and serving code, which run in the caller's own process."""

from parity.runtime.artifacts import Artifact, load_artifact, save_artifact
from parity.runtime.guard import require_parity

__all__ = ["Artifact", "load_artifact", "require_parity", "save_artifact"]
