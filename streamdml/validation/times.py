"""Times, as users write them."""

import math
import re
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamdml.errors import InputError, brief

_LATEST_SECONDS = 1e11  # The year 5138, so anything larger is in milliseconds.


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
        seconds = math.ldexp(moment, 0)
        if abs(seconds) < 1000 * _LATEST_SECONDS and not isinstance(moment, bool):
            return seconds if abs(seconds) < _LATEST_SECONDS else seconds / 1000
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"a time is seconds or milliseconds since 1970, or ISO 8601, not {brief(time)}"
    )
