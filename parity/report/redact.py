"""Takes the user's text out of a finding. IDs go too, since they spell it."""

import re

from msgspec.structs import replace

from parity.explain.finding import Finding, SideResult, Witness


def redacted(finding: Finding) -> Finding:
    witness = finding.witness
    sides = [SideResult(side.name, error=side.error and "refused") for side in witness.sides]
    origin = witness.origin and witness.origin.partition(" (group ")[0]
    values = {name: value for name, value in witness.values.items() if not isinstance(value, str)}
    return replace(finding, witness=Witness(None, None, sides, witness.position, values, origin, True))


def without_quotes(message: str) -> str:
    """For a message that may cite a cell or a library's last words. It keeps its place and its fix."""
    message = re.sub(r"(exited with \d+ )\(.*\)", r"\1(redacted)", message)
    return re.sub(r"""(?<!\w)(['"]).*?(?<!\\)\1(?!\w)""", "(redacted)", message)
