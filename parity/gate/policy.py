"""What a team requires, promotes and waives: `[tool.parity]`, or the same keys in a suite file."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from parity.backends.spec import check_kind
from parity.causes import Cause
from parity.errors import InputError
from parity.explain.finding import Finding, Waiver
from parity.names import did_you_mean
from parity.settings import convert, read_toml

_FINDING_ID = re.compile(r"[0-9a-f]{12}")


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    require: list[str] = []
    """What a release must have had: any backends, `baseline` and `gpu`."""
    require_suites: list[str] | None = None
    require_operations: dict[str, list[str]] = {}
    promote: list[str] = []
    """Causes whose warnings count as errors."""
    warnings_as_errors: bool = False
    waivers: list[Waiver] = []

    def validate(self, where: object) -> None:
        for cause in self.promote:
            if cause not in list(Cause):
                raise InputError(
                    f"{where}: `promote` names no cause "
                    f"{cause!r}.{did_you_mean(cause, Cause)} Use a name that a finding has as its `cause`."
                )
        for name in self.require_operations:
            check_kind(name)  # A mistyped name would require nothing.
        for number, waiver in enumerate(self.waivers, 1):
            if not _FINDING_ID.fullmatch(waiver.finding):
                raise InputError(
                    f"{where}, waiver {number}: {waiver.finding!r} is no finding's ID. "
                    "Copy the 12 characters that the report shows as its `id`."
                )
            if not waiver.reason.strip():
                raise InputError(
                    f"{where}, waiver {number}: its `reason` is empty. Say why this finding is accepted."
                )

    def joined(self, other: "Policy") -> "Policy":
        return Policy(
            require=list(dict.fromkeys(self.require + other.require)),
            require_suites=self.require_suites if other.require_suites is None else other.require_suites,
            require_operations=self.require_operations | other.require_operations,
            promote=self.promote + other.promote,
            warnings_as_errors=self.warnings_as_errors or other.warnings_as_errors,
            waivers=self.waivers + other.waivers,
        )

    def promotes(self, cause: str) -> bool:
        return self.warnings_as_errors or cause in self.promote

    def waiver_in_force(self, finding_ids: Sequence[str]) -> Waiver | None:
        """Returns a waiver of any of one finding's IDs that has not expired."""
        return next(
            (each for each in self.waivers if each.finding in finding_ids and not has_expired(each)), None
        )


def has_expired(waiver: Waiver) -> bool:
    return waiver.expires is not None and waiver.expires < datetime.now(UTC).date()


def leftover_waivers(
    waivers: Sequence[Waiver], findings: Sequence[Finding]
) -> tuple[list[Waiver], list[Waiver]]:
    """Returns the waivers that match no finding, and those that match one but have expired."""
    found, distinct = {each for finding in findings for each in finding.ids}, list(dict.fromkeys(waivers))
    return [each for each in distinct if each.finding not in found], [
        each for each in distinct if each.finding in found and has_expired(each)
    ]


def project_policy(start: Path) -> Policy:
    """Reads the policy of the nearest pyproject.toml that has a `[tool.parity]` table."""
    for path in (folder / "pyproject.toml" for folder in (start, *start.parents)):
        tools = read_toml(path).get("tool") if path.is_file() else None
        if isinstance(tools, dict) and "parity" in tools:
            policy = convert(tools["parity"], Policy, f"{path}, [tool.parity]")
            policy.validate(path)
            return policy
    return Policy()
