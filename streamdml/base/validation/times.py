"""Times, as users write them."""

import math
import re
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamdml.errors import InputError, brief

_LATEST_SECONDS = 1e11  # The year 5138, so anything larger is in a smaller unit.


def checked_time(time: Any) -> float | None:
    """Return seconds since 1970. A date with no zone is in UTC."""
    if time is None:
        return None
    try:
        moment = str(time.astype("datetime64[ms]")) if isinstance(time, np.datetime64) else time
        if isinstance(moment, str):
            is_number = re.fullmatch(r"\d{9,}(\.\d*)?", moment)
            moment = float(moment) if is_number else datetime.fromisoformat(moment)
        if isinstance(moment, datetime):
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        count = math.ldexp(moment, 0)
        for per_second in (1, 1e3, 1e6, 1e9):
            if abs(count) < per_second * _LATEST_SECONDS and not isinstance(moment, bool):
                return count / per_second
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        "a time is seconds, milliseconds, microseconds or nanoseconds since 1970, or ISO 8601, "
        f"not {brief(time)}"
    )
