"""A part declares its state, and is saved and restored by that."""

import numpy as np
import pytest

from streamdml.base.storage import State
from streamdml.base.storage.saved import KEYS, Array, Saved, restore, state_of


class Inner(Saved):
    saved = {"means": Array("width"), "spare": Array(None, optional=True)}

    def __init__(self, width=0):
        self.means, self.spare = np.arange(float(width)), None


class Outer(Inner):
    saved = {"_counts": dict[str, int], "names": KEYS, "inner": Saved, "absent": Saved}

    def __init__(self, width=0):
        super().__init__(width)
        self._counts, self.names = {"rows": width}, [("a", 1)] * width
        self.inner, self.absent = Inner(width), None

    def restored(self):
        self.width = len(self.names)


def test_all_that_is_declared_comes_back():
    state = state_of(Outer(2))
    assert state.arrays.keys() == {"means", "inner.means"}
    restore(copy := Outer(), State(state.values | {"names": [["a", 1]] * 2}, state.arrays))
    assert (copy._counts, copy.names, copy.width) == ({"rows": 2}, [("a", 1)] * 2, 2)
    assert (copy.inner.means.tolist(), copy.spare, copy.absent) == ([0, 1], None, None)


@pytest.mark.parametrize(
    ("values", "arrays", "message"),
    [
        ({}, {"inner.means": np.zeros(3)}, r"inner.means is float64\(3,\), not float64\(2,\)"),
        ({}, {"means": np.zeros(2, np.float32)}, "means is float32"),
        ({}, {"spare": np.zeros((1, 1))}, r"spare is float64\(1, 1\)"),
        ({"counts": {"rows": "2"}}, {}, "Expected `int`"),
    ],
)
def test_a_value_of_another_form_is_refused(values, arrays, message):
    state = state_of(Outer(2))
    with pytest.raises(ValueError, match=message):
        restore(Outer(), State(state.values | values, state.arrays | arrays))
