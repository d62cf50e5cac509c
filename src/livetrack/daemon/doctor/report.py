"""The file that a user attaches to a bug report. It has no images, paths, keys or sample data."""

import json
import os
import platform
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from livetrack.acquire.micromanager.installations import get_bundled_directory
from livetrack.daemon.doctor.result import CheckResult
from livetrack.profile import Profile

REPORT_VERSION = 1
_PROFILE_KEYS = {
    "camera": {
        *("rate_property", "rate_unit", "restart_for_exposure", "um_per_px", "exposure_ms"),
        *("binning", "roi_px", "line_time_s", "clock", "triggered", "stall_s", "delay_ms"),
    },
    "usb": {"um_per_px", "size_px", "fps", "format", "line_time_s", "clock", "stall_s"},
    "buffer_frames": True,
    "stage": True,
    "limits": True,
}
"""The keys that are copied. A key that is added to the profile later is omitted by default."""
_REMOTE_HOST_PATTERN = re.compile(r"(?<=://)(?!127\.)[\w.*-]+")


def format_report(
    results: Sequence[CheckResult], profile: Profile, output_directory: Path, *, is_complete: bool
) -> str:
    """Return the report as JSON.

    Args:
        results: The checks so far. The paths and hosts in their messages are replaced.
        profile: Its timing settings and limits are included.
        output_directory: The directory whose disk was checked.
        is_complete: False if the checks were interrupted.
    """
    paths = [output_directory, Path.cwd(), Path.home(), get_bundled_directory()]
    path_pattern = _compile_path_pattern([*paths, *_iter_paths(profile)])

    def redact_message(message: str) -> str:
        return _REMOTE_HOST_PATTERN.sub("<host>", path_pattern.sub("<path>", message))

    report = {
        "version": REPORT_VERSION,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "complete": is_complete,
        "platform": platform.platform(),
        "cpu_count": os.process_cpu_count(),
        "source": profile.source_section,
        "profile": profile.model_dump(mode="json", include=_PROFILE_KEYS, exclude_none=True),  # type: ignore[arg-type]
        "checks": [
            {
                "status": result.status,
                "subject": result.subject,
                "message": redact_message(result.message),
                "values": dict(result.values),
            }
            for result in results
        ],
    }
    return json.dumps(report, indent=2, ensure_ascii=False) + "\n"


def _iter_paths(value: object) -> Iterator[Path]:
    """Yield every path in a settings object, at any depth."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel):
        for _, field_value in value:
            yield from _iter_paths(field_value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _iter_paths(item)


def _compile_path_pattern(paths: Sequence[Path]) -> re.Pattern[str]:
    """Return a pattern that matches the paths, their ancestors, and names below them."""
    absolute_paths = {variant for path in paths for variant in (path.absolute(), path.resolve())}
    texts = {
        str(ancestor)
        for path in absolute_paths
        for ancestor in (path, *path.parents)
        if ancestor != ancestor.parent
    }
    # An exception's repr doubles backslashes, and a message can have collapsed whitespace.
    texts |= {repr(text)[1:-1] for text in texts}
    texts |= {" ".join(text.split()) for text in texts}
    alternatives = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(rf"(?:{alternatives})(?:[\\/][^\s:;,'\"]*)?")
