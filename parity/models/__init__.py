"""Finds a model's files, reads what they hold, and chooses the profile that frames its records."""

from parity.models.facts import AddedToken, Facts
from parity.models.locate import Model, resolve_model
from parity.models.profiles import Profile, choose_profile

__all__ = ["AddedToken", "Facts", "Model", "Profile", "choose_profile", "resolve_model"]
