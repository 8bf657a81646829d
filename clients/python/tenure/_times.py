"""Durations and time zones, as the agent takes them."""

import os
import re
from datetime import datetime, timedelta

Duration = str | float | timedelta
"""Text such as "1h30m", or a number of seconds."""


def _seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        part, units = r"(\d+(?:\.\d+)?) *(ms|s|m|h|d) *", {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
        if not re.fullmatch(f"0|({part})+", text := duration.strip().lower()):
            raise ValueError(f"{duration!r} is not a duration with a unit, such as 500ms, 5s or 1h30m")
        return sum(float(count) * units[unit] for count, unit in re.findall(part, text))
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 <= seconds < float("inf"):
        raise ValueError(f"{duration!r} is not a duration: it must be finite, and not negative")
    return seconds


def _text(duration: Duration | None) -> str | None:
    return duration if duration is None or isinstance(duration, str) else f"{round(_seconds(duration) * 1000)}ms"


def _zone(cron: str | None, given: str | None) -> str | None:
    """The zone to send with a schedule: the local one, unless the caller or the expression names another."""
    if given or not cron or "TZ=" in cron:
        return given and str(given)
    name = os.environ.get("TZ", "/etc/localtime").lstrip(":")
    name = (os.readlink(name) if os.path.islink(name) else name).rpartition("zoneinfo/")[2]
    # A zone file that is mounted over /etc/localtime keeps the name Etc/UTC, whatever is in it.
    if "/" in name and not name.startswith(("/", "Etc/")):
        return name
    now = datetime.now()
    offsets = {now.replace(month=month, day=1).astimezone().strftime("%z") for month in (1, 7)}
    if len(offsets) > 1:
        raise ValueError("the local time zone has no name; pass tz, or set TZ to a name such as Europe/Paris")
    offset = offsets.pop()
    return "UTC" if offset == "+0000" else f"{offset[:3]}:{offset[3:]}"
