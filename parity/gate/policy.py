"""What a team requires, promotes and waives: `[tool.parity]`, or the same keys in a suite file."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from parity.backends.spec import check_kind
from parity.causes import Cause
from parity.errors import InputError
from parity.names import did_you_mean
from parity.report.finding import Finding, Waiver
from parity.settings import convert, read_toml

PROJECT_FILE = "pyproject.toml"
_FINDING_ID = re.compile(r"[0-9a-f]{12}")


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    require: list[str] = []
    """What a release must have had: any backends, `baseline`, `trained` and `gpu`."""
    require_suites: list[str] | None = None
    require_operations: dict[str, list[str]] = {}
    promote: list[str] = []
    """Causes whose warnings count as errors."""
    ignore: list[str] = []
    """Causes whose warnings are silenced. It has no effect on an error."""
    warnings_as_errors: bool = False
    waivers: list[Waiver] = []

    def validate(self, where: object) -> None:
        for key, causes in (("promote", self.promote), ("ignore", self.ignore)):
            for cause in (each for each in causes if each not in list(Cause)):
                raise InputError(
                    f"{where}: `{key}` names no cause "
                    f"{cause!r}.{did_you_mean(cause, Cause)} Use a name that a finding has as its `cause`."
                )
        if both := set(self.promote) & set(self.ignore):
            raise InputError(f"{where}: {min(both)} is in `promote` and in `ignore`. Keep it in one.")
        for name in self.require_operations:
            check_kind(name)  # A mistyped name would require nothing.
        for number, waiver in enumerate(self.waivers, 1):
            if problem := _problem_with(waiver):
                raise InputError(f"{where}, waiver {number}: {problem}")

    def read_from(self, path: Path) -> Self:
        """Returns the same policy, with its waivers naming the file that they stand in."""
        return replace(self, waivers=[replace(each, file=str(path.absolute())) for each in self.waivers])

    def joined(self, other: "Policy") -> "Policy":
        return Policy(
            require=list(dict.fromkeys(self.require + other.require)),
            require_suites=self.require_suites if other.require_suites is None else other.require_suites,
            require_operations=self.require_operations | other.require_operations,
            promote=self.promote + other.promote,
            ignore=self.ignore + other.ignore,
            warnings_as_errors=self.warnings_as_errors or other.warnings_as_errors,
            waivers=self.waivers + other.waivers,
        )

    def promotes(self, cause: str) -> bool:
        return cause in self.promote or (self.warnings_as_errors and cause not in self.ignore)

    def waiver_in_force(self, ids: Sequence[str], fingerprints: Sequence[str] = ()) -> Waiver | None:
        """Returns a waiver of one finding that has not expired."""
        holding = (each for each in self.waivers if each.applies_to(ids, fingerprints))
        return next((each for each in holding if not has_expired(each)), None)


def _problem_with(waiver: Waiver) -> str | None:
    if not _FINDING_ID.fullmatch(waiver.finding):
        fix = "Copy the 12 characters that the report shows as its `id`."
        return f"{waiver.finding!r} is no finding's ID. {fix}"
    for entry in (each for each in waiver.covers if not _FINDING_ID.fullmatch(each)):
        fix = "Remove the waiver, and write it again with `parity accept`."
        return f"{entry!r} in `covers` is no fingerprint. {fix}"
    return None if waiver.reason.strip() else "its `reason` is empty. Say why this finding is accepted."


def has_expired(waiver: Waiver) -> bool:
    return waiver.expires is not None and waiver.expires < datetime.now(UTC).date()


def leftover_waivers(
    waivers: Sequence[Waiver], findings: Sequence[Finding]
) -> tuple[list[Waiver], list[Waiver]]:
    """Returns the waivers that match no finding, and those that match one but have expired unrenewed."""
    covered = {waiver: [each for each in findings if each.is_covered_by(waiver)] for waiver in waivers}
    unused = [each for each in covered if not covered[each]]
    expired = [each for each in covered if has_expired(each) and not all(one.waiver for one in covered[each])]
    return unused, expired


def lapse_since_check(finding: Finding, policy: Policy) -> str | None:
    """Says why the waiver that a finding had in the check no longer holds, if it does not.

    A report has only a copy of a waiver, so the policies that can be read here have the last word.
    """
    assert finding.waiver is not None
    file = finding.waiver.file
    in_its_file = waivers_in(Path(file)) if file else None
    for waivers in (policy.waivers, in_its_file or []):
        matching = list(filter(finding.is_covered_by, waivers))
        if matching and all(map(has_expired, matching)):
            return f"the waiver expired on {matching[0].expires}"
    listed = [*policy.waivers, *(in_its_file or [])]
    if any(map(finding.is_covered_by, listed)):
        return None
    if any(each.finding == finding.waiver.finding for each in listed):
        return "the waiver was edited, and no longer covers this finding"
    return None if in_its_file is None else f"the waiver was taken out of {file}"


def project_files(start: Path) -> list[Path]:
    """Returns where a pyproject.toml may be, nearest first. One above the git root is another project's."""
    paths = []
    for folder in (start, *start.parents):
        paths.append(folder / PROJECT_FILE)
        if os.path.lexists(folder / ".git"):
            break
    return paths


def policy_file(start: Path) -> Path | None:
    """Returns the nearest pyproject.toml that has a `[tool.parity]` table."""
    for path in project_files(start):
        tools = read_toml(path).get("tool") if path.is_file() else None
        if isinstance(tools, dict) and "parity" in tools:
            return path
    return None


def project_policy(start: Path) -> Policy:
    path = policy_file(start)
    if path is None:
        return Policy()
    policy = convert(read_toml(path)["tool"]["parity"], Policy, f"{path}, [tool.parity]")
    policy.validate(path)
    return policy.read_from(path)


def waivers_in(path: Path) -> list[Waiver] | None:
    """Reads the waivers that a pyproject.toml or a suite file has now. Returns None if it is not here."""
    if not (path.suffix == ".toml" and os.path.isfile(path)):  # noqa: PTH113 (Path.is_file may raise)
        return None
    policy: Any = read_toml(path)
    for key in ("tool", "parity") if path.name == PROJECT_FILE else ():
        policy = policy.get(key) if isinstance(policy, dict) else None
    return convert(policy.get("waivers", []) if isinstance(policy, dict) else [], list[Waiver], path)
