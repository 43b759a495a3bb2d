"""Detecting a rise in the champion's errors, with any of River's drift detectors."""

import functools
from typing import Any

import numpy as np

from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.options import chosen, made, require_between, require_whole
from streamdml.errors import InputError, brief

_REMEMBERED = 4096
_LARGEST_COUNT = 1e6  # River aborts the process if it cannot allocate for one.


@functools.cache
def detectors() -> dict[str, Any]:
    from river import drift  # It takes over a second, which the other learners need not pay.

    binary = drift.binary
    kinds = drift.ADWIN, drift.KSWIN, drift.PageHinkley, binary.DDM, binary.EDDM, binary.FHDDM
    return {kind.__name__.lower(): kind for kind in (*kinds, binary.HDDMA, binary.HDDMW)}


def made_detector(given: Any) -> Any:
    """Return a new detector, from a name, a detector, or what `described` returns for one."""
    if isinstance(given, str):
        given = {"name": given, "options": {}}
    if isinstance(given, dict) and given.keys() == {"name", "options"}:
        given = _named(given["name"], given["options"])
    if type(given) not in detectors().values():
        raise InputError(
            f"drift_detector must be None, or one of River's: {', '.join(detectors())}; "
            f"not {brief(given)}"
        )
    seeded = {"seed": 0} if getattr(given, "seed", 0) is None else {}
    return type(given)(**described(given)["options"] | seeded)


def _named(name: str, options: dict[str, Any]) -> Any:
    """Make a detector by name. River checks few options, and some bad ones would crash it later."""
    kind = chosen(detectors(), name, "drift detector")
    for option, usual in described(kind())["options"].items():
        value = options.get(option, usual)
        if type(usual) is int and type(value) is not float:
            require_whole(f"drift_detector__{option}", value, min(usual, 1))
            require_between(f"drift_detector__{option}", value, 0, _LARGEST_COUNT)
        elif type(usual) in (int, float):
            require_between(f"drift_detector__{option}", value, 1e-300, 1e300)
    try:
        return made(kind, options)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: {error}") from None


def described(detector: Any) -> dict[str, Any]:
    """Return a detector's name and options, as a saved state holds them."""
    options = detector._get_params()
    options.pop("window", None)  # KSWIN's is its state.
    return {"name": type(detector).__name__, "options": options}


class DriftMonitor(Saved):
    """A drift detector that reports only rises in the error rate, and can be saved.

    A detector's own state is in no form that we can save, so the errors that made it are kept.
    """

    saved = {
        "_errors": Array(None, dtype=np.uint8, used=lambda own: np.array(own._errors, np.uint8)),
        "waiting": list[bool],
    }

    def __init__(self, detector: Any) -> None:
        self.detector = detector
        self.waiting: list[bool] = []  # the errors that it has yet to look at
        # Whatever its docs say, River's FHDDM reports a fall in the share of ones.
        self._error = type(detector).__name__ != "FHDDM"
        is_binary = type(detector).__module__.startswith("river.drift.binary")
        self._reports_falls = not is_binary or getattr(detector, "two_sided_test", False)
        self._replay(b"")

    def restored(self) -> None:
        self._replay(bytes(self._errors))

    def has_worsened(self) -> bool:
        worsened, errors, self.waiting = False, self.waiting, []
        for error in errors:
            self._errors.append(error)
            self._running.update(error == self._error)
            if self._running.drift_detected:
                worsened |= not self._reports_falls or _rises(np.array(self._errors))
                self._replay(b"")
        if len(self._errors) >= 2 * _REMEMBERED:
            self._replay(self._errors[-_REMEMBERED:])
        return worsened

    def _replay(self, errors: bytes | bytearray) -> None:
        self._errors, self._running = bytearray(errors), self.detector.clone()
        for error in errors:
            self._running.update(error == self._error)


def _rises(errors: Any) -> bool:
    """Tell whether the errors are higher after the likeliest point of change than before it."""
    before = np.arange(1, len(errors))
    excess = np.cumsum(errors.mean() - errors)[:-1] / np.sqrt(before * (len(errors) - before))
    return bool(excess.max(initial=0) > -excess.min(initial=0))
