"""A model: where its files are, what they hold, and the profile that frames its records."""

from parity.models.facts import AddedToken, Facts
from parity.models.locate import Model, resolve_model
from parity.models.profiles import Profile, choose_profile

__all__ = ["AddedToken", "Facts", "Model", "Profile", "choose_profile", "resolve_model"]
