"""Spans of time as people write them."""

import math
import re

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_DURATION = re.compile(rf"(?:{_NUMBER} ?h ?)?(?:{_NUMBER} ?m(?:in)? ?)?(?:{_NUMBER} ?s)?|{_NUMBER}")
_SECONDS_PER_UNIT = (3600, 60, 1, 1)


def to_seconds(duration: object) -> float:
    """The seconds in "90s", "10m", "1h30m" or a plain number of seconds. Anything else has 0."""
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        return float(duration)
    match = _DURATION.fullmatch(duration.strip().lower()) if isinstance(duration, str) else None
    if match is None:
        return 0.0
    return sum(float(number) * unit for number, unit in zip(match.groups("0"), _SECONDS_PER_UNIT, strict=True))


def is_duration(value: object) -> bool:
    return 0 < to_seconds(value) < math.inf
