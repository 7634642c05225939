"""What every command reports, and the exit codes that follow from it."""

from collections.abc import Iterable, Sequence
from enum import IntEnum, StrEnum

import msgspec

SCHEMA_VERSION = 1


class ExitCode(IntEnum):
    OK = 0
    PROBLEM = 1
    USAGE = 2
    BUG = 70
    INTERRUPTED = 130


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Kind(StrEnum):
    """The root cause. docs/output.md describes each."""

    MISSING_LIBRARY = "missing-library"
    LIBRARY_VERSION_SKEW = "library-version-skew"
    PROVIDER_UNAVAILABLE = "provider-unavailable"
    NUMPY_ABI = "numpy-abi"
    DRIVER_TOO_OLD = "driver-too-old"
    NO_GPU = "no-gpu"
    UNSUPPORTED_GPU = "unsupported-gpu"
    INSTALL_ERROR = "install-error"
    SOURCE_BUILD = "source-build"
    UNSUPPORTED_OP = "unsupported-op"
    UNSUPPORTED_DTYPE = "unsupported-dtype"
    PARSE_ERROR = "parse-error"
    MODEL_VERSION = "model-version"
    MISSING_SHAPE_INFO = "missing-shape-info"
    INVALID_MODEL = "invalid-model"
    INPUT_MISMATCH = "input-mismatch"
    PROFILE_ERROR = "profile-error"
    NO_IMPLEMENTATION = "no-implementation"
    OUT_OF_MEMORY = "out-of-memory"
    STALE_ENGINE = "stale-engine"
    BAD_OPTION = "bad-option"
    PRECISION_LOSS = "precision-loss"
    CUDA_CONTEXT = "cuda-context"
    CRASH = "crash"
    BENIGN = "benign"
    HANG = "hang"
    SLOW = "slow"
    DRIFT = "drift"
    NOT_CHECKED = "not-checked"
    UNKNOWN = "unknown"


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One cause, its evidence and its fix.

    `summary` makes sense alone. `fix` can be pasted whole: a line that starts with "# " says what
    the lines below it do, and one that starts with "# or: " begins an alternative.
    """

    kind: Kind
    severity: Severity = Severity.ERROR
    summary: str
    evidence: list[str] = []
    fix: list[str] = []
    components: list[str] = []
    location: str | None = None
    """The file, as "path" or "path:line", that the finding is about."""


class Report(msgspec.Struct, kw_only=True):
    """What a command found, root cause first. Each command adds its own fields."""

    schema_version: int = SCHEMA_VERSION
    findings: list[Finding] = []

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.PROBLEM if errors(self.findings) else ExitCode.OK


class InputError(ValueError):
    """Bad usage or unreadable input: nothing was examined."""

    def __init__(
        self,
        summary: str,
        *,
        kind: Kind = Kind.BAD_OPTION,
        evidence: Sequence[str] = (),
        fix: Sequence[str] = (),
    ) -> None:
        super().__init__(summary)
        self.finding = Finding(kind=kind, summary=summary, evidence=list(evidence), fix=list(fix))


def not_checked(summary: str, evidence: Sequence[str] = (), fix: Sequence[str] = ()) -> Finding:
    """A warning that something was left unproved."""
    return Finding(
        kind=Kind.NOT_CHECKED,
        severity=Severity.WARNING,
        summary=summary,
        evidence=list(evidence),
        fix=list(fix),
    )


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Errors, then warnings, then notes, each in the order given."""
    order = list(Severity)
    return sorted(findings, key=lambda finding: order.index(finding.severity))
