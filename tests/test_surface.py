"""The public interface is what docs/reference/surface.txt lists, and it is all described."""

import doctest
import inspect
import re

import numpy as np
import pytest

from scripts import surface

EXPORTS = dict(surface.exports())
GLOBALS = {"np": np, "Metric": EXPORTS["streamdml.Metric"]}


def test_the_interface_is_the_listed_one():
    listed = surface.LISTING.read_text("utf-8").split("\n\n")
    assert surface.listing().split("\n\n") == listed, "run: python -m scripts.surface"


@pytest.mark.parametrize("name", [name for name in EXPORTS if ">>>" in EXPORTS[name].__doc__])
def test_an_example_prints_what_it_shows(name):
    """pytest does not collect those of a class whose module is its public path."""
    thing, runner = EXPORTS[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(thing, globs={thing.__name__: thing} | GLOBALS):
        runner.run(example)
    assert runner.tries
    assert not runner.failures


@pytest.mark.parametrize("name", EXPORTS)
def test_everything_public_is_described(name):
    thing = EXPORTS[name]
    assert thing.__doc__
    described = surface.described(thing, "Parameters")
    if described:
        assert set(surface.options(thing)) <= described
    else:  # A short docstring may speak of them in its text.
        assert set(surface.options(thing)) <= set(re.findall(r"\w+", inspect.getdoc(thing)))
    assert set(surface.attributes(thing)) <= surface.described(thing, "Attributes")
    assert not [key for key, member in surface.members(thing).items() if not member.__doc__]
