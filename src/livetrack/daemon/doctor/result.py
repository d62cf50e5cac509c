"""The result of one check."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from pydantic import JsonValue

from livetrack.errors import InputError

type CheckStatus = Literal["ok", "warn", "FAIL"]
type Check = Callable[[], Iterable[CheckResult]]


class CheckResult(NamedTuple):
    """One line of the report."""

    status: CheckStatus
    subject: str
    message: str
    values: Mapping[str, JsonValue] = {}
    """The measurements, for the report file. None is a value that could not be measured."""


def run_check(subject: str, check: Check) -> Iterator[CheckResult]:
    """Yield the results of a check, ending with a failure of `subject` if it raises."""
    try:
        yield from check()
    except (InputError, OSError) as error:
        yield CheckResult("FAIL", subject, " ".join(str(error).split()))
