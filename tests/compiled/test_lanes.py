"""Compiled lanes against the NumPy that says what they mean."""

import numba
import numpy as np
import pytest

from streamdml.compiled import lanes


def arithmetic(values, at, out):
    a, b = lanes.load(values, at, 16), lanes.load(values, at + 17, 16)
    lanes.store(out, 0, a + b)
    lanes.store(out, 16, a - 2)
    lanes.store(out, 32, a * b * 0.5)
    lanes.store(out, 48, lanes.add_product(a, b, b))
    lanes.store(out, 64, lanes.add_product(lanes.zeros(values, 16), a, values[0]))
    lanes.store(out, 80, lanes.inverse(b))
    lanes.store(out, 97, lanes.load(values, at, 1))
    return lanes.total(a), lanes.total(lanes.load(values, at, 4))


def choices(values, bound, out):
    a, b = lanes.load(values, 0, 32), lanes.load(values, 32, 32)
    lanes.store(out, 0, lanes.where(a < b, a, b))
    lanes.store(out, 32, lanes.where((a > bound) & ~(a == b), a, 7.0))
    lanes.store(out, 64, lanes.where((a == a) | (b < bound), b, bound))
    keys = lanes.bits(a)
    least = lanes.least(keys)
    few = lanes.load(values, 0, 4)
    firsts = lanes.first(a > bound), lanes.first(few > bound), lanes.first(keys != least)
    return least, lanes.first(keys == least), firsts


def unpacking(packed, out):
    for at in range(len(out)):
        out[at] = lanes.unpack(packed, at)


def widening(values, out):
    lanes.store(out, 0, lanes.singles(lanes.load(values, 0, 32)))


def rounding(values, out):
    lanes.store(out, 0, lanes.widened(lanes.shortened(lanes.load(values, 0, 32))))


COMPILED = {each: numba.njit(each) for each in (arithmetic, choices, unpacking, widening, rounding)}


def assert_same(function, *arguments, like):
    compiled, plain = np.full_like(like, -99), np.full_like(like, -99)
    assert COMPILED[function](*arguments, compiled) == function(*arguments, plain)
    np.testing.assert_array_equal(compiled, plain)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("at", [0, 1, 7])
def test_arithmetic_at_any_offset(dtype, at):
    # Quarters add and multiply exactly, in any order.
    values = (np.random.default_rng(at).integers(-40, 40, 40) / 2 + 0.25).astype(dtype)
    assert_same(arithmetic, values, at, like=np.empty((10, 10), dtype))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("bound", [-1, 0.5, np.inf])
def test_comparisons_with_ties_and_missing_values(seed, bound):
    values = np.random.default_rng(seed).choice([0, 0.5, 2, np.inf, np.nan], 64).astype("f4")
    assert_same(choices, values, np.float32(bound), like=np.empty(100, "f4"))


def test_doubles_are_read_from_bytes():
    values = np.array([1.5, np.nan, -1e300, 5e-324])
    assert_same(unpacking, values.tobytes(), like=values)


def test_small_integers_keep_their_signs_as_singles():
    assert_same(widening, np.arange(-128, 128, 8).astype(np.int8), like=np.empty(32, "f4"))


def test_half_of_a_singles_bits_keep_its_size_and_eight_binary_digits():
    values = (np.geomspace(1e-20, 1e20, 32) * (-1) ** np.arange(32)).astype("f4")
    assert_same(rounding, values, like=values)
    rounding(values, rounded := np.empty_like(values))
    np.testing.assert_allclose(rounded, values, rtol=2**-8)
