"""Wide pairs, against a loop of rank-one updates."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import data
from benchmarks.measures import Table, seconds
from streamdml import OnlineITML
from streamdml.compiled import contrast, itml, moments, tracking
from streamdml.compiled.jit import entry
from streamdml.compiled.layout import EmbeddingArrays
from streamdml.compiled.mapping import usable
from streamdml.online.embedding.linear import LinearEmbedding
from streamdml.online.learner import core_of


class NumPyEmbedding(LinearEmbedding):
    """The same embedding, but NumPy maps each pair and takes its step."""

    steps = 0

    def learn_pairs(self, pairs: NDArray, labels: NDArray, *_: object) -> None:
        arrays, L = self.arrays, self.arrays.components
        for pair, similar in zip(pairs, labels.tolist(), strict=True):
            u = L @ (pair[0] - pair[1])
            factor, due = _judge(arrays, pair, u @ u, similar == 1, self.learning_rate)
            if factor:
                L += np.outer(factor * u, u @ L)
                self.steps += 1
            if due:
                self.refresh()


def _numpy_loop(**options: Any) -> OnlineITML:
    core_of(learner := OnlineITML(**options)).embedding.__class__ = NumPyEmbedding
    return learner


@entry
def _judge(
    arrays: EmbeddingArrays, pair: NDArray, squared: float, similar: bool, rate: float
) -> tuple[float, bool]:
    """Keep the running statistics. Return c of `L ← (I + c u uᵀ) L`, and if a refresh is due."""
    factor = 0.0
    for side in range(2):
        moments.observe_scaled(arrays, pair[side])
    if usable(squared):
        target = itml.bounded(arrays, similar, squared)
        rate = contrast.next_rate(arrays, rate, contrast.CONSTRAINT_PRIOR)
        if target != squared:
            factor = itml.stretch_toward(squared, target, rate) / squared
    return factor, tracking.tick(arrays)


def wide_pairs(folder: Path, turns: int = 10, size: int = 2560) -> Table:
    """Wide pairs.

    `OnlineITML.learn_pairs` on 25,600 [random pairs](#constraints) of banking77's embeddings, and
    of mnist5k's first 768 pixels. In the loop, NumPy maps each pair with `u = L @ (a - b)` and, if
    the pair is outside its bound, steps with `L += np.outer(c * u, u @ L)`. Its checks, running
    statistics and refreshes are the learner's own, so only the products differ. The two take turns
    for 2,560 pairs each, and all of their time counts. The difference is the largest between the
    two matrices, over their largest entry.

    For d features, the work is 2d² operations a pair and 4d² more a step. Its rate is given as a
    share of that of NumPy's product of two d x d matrices of doubles, timed in the same turns.
    """
    yield [
        *("features", "pairs that step", "loop: 3-NN", "µs a pair", "`learn_pairs`: 3-NN"),
        *("µs a pair", "difference", "times as fast", "product, GFLOPS", "share of that"),
    ]
    for name, width in (("banking77", 384), ("mnist5k", 768)):
        X, y, _ = data.load(folder, name)
        split, count = data.split(X[:, :width], y), turns * size
        batches = list(zip(*(np.split(each, turns) for each in split.pairs(count)), strict=True))
        for learner in (_numpy_loop, OnlineITML):
            learner().learn_pairs(*(each[:200] for each in batches[0]))
        loop, ours = models = _numpy_loop(seed=0), OnlineITML(seed=0)
        square, costs, products = np.random.default_rng(0).random((width, width)), np.zeros(2), []
        for batch in batches:
            costs += [seconds(functools.partial(model.learn_pairs, *batch)) for model in models]
            products += [seconds(functools.partial(np.matmul, square, square)) for _ in range(3)]
        expected, found = (model.metric.matrix for model in models)
        full_rate = 2 * width**3 / np.median(products)
        rate = (2 * count + 4 * core_of(loop).embedding.steps) * width**2 / costs[1]
        yield [
            *(f"{width}", f"{core_of(loop).embedding.steps / count:.0%}"),
            *(f"{split.accuracy(loop.metric):.3f}", f"{1e6 * costs[0] / count:.0f}"),
            *(f"{split.accuracy(ours.metric):.3f}", f"{1e6 * costs[1] / count:.1f}"),
            f"{np.abs(found - expected).max() / np.abs(expected).max():.0e}",
            *(f"{costs[0] / costs[1]:.1f}", f"{full_rate / 1e9:.0f}", f"{rate / full_rate:.0%}"),
        ]
