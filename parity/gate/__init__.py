"""Decides whether a model folder may be released, from its report and a policy."""

from parity.gate.judge import Decision, judge
from parity.gate.policy import Policy, project_policy

__all__ = ["Decision", "Policy", "judge", "project_policy"]
