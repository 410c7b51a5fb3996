from dataclasses import replace

import pytest

from parity.rules import RULES
from parity.run import Target
from parity.run.session import Session


@pytest.fixture
def tiny(copy_of):
    return copy_of("tiny")


@pytest.fixture
def inspected(pool):
    """Loads a folder as it is now, for the rules to look at. With a backend, they judge that one."""

    def load(folder, backend=None):
        pool.forget_models()
        session = Session(Target(model=str(folder)), pool)
        return (
            replace(session.sides.inspected(), side=session.sides.load(backend))
            if backend
            else session.sides.inspected()
        )

    return load


@pytest.fixture
def broken(inspected):
    """Returns the keys of a rule's violations: on the inputs that are given, or else on its own probes."""

    def keys(name, folder, *inputs, backend=None):
        rule, model = RULES[name], inspected(folder, backend)
        judged = inputs or list(rule.probes(model))
        return {violation.key for each in judged for violation in rule.violations(model, each)}

    return keys
