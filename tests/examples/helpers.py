import re
import zlib

import numpy as np


def percentages(output):
    return [float(figure) for figure in re.findall(r"([\d.]+)%", output)]


def assert_in_order(found, count, metric, query, vectors):
    """The indexes hold single precision, so only distances equal to that may change places."""
    distances = metric.distance(query, vectors)
    assert len(set(found)) == count
    np.testing.assert_allclose(distances[found], np.sort(distances)[:count], rtol=1e-5)


def embed_words(texts):
    """A stand-in for the model: the sum of a fixed random vector for each word."""

    def vector(word):
        return np.random.default_rng(zlib.crc32(word.encode())).normal(size=64)

    return np.array([sum(map(vector, text.lower().split())) for text in texts])
