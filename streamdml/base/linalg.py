"""Dense linear algebra that several parts need."""

import numpy as np

from streamdml.base.validation.values import Floats


def lengths(matrix: Floats) -> Floats:
    """Return each column's length, even where its square would overflow."""
    largest = np.abs(matrix).max(axis=0, initial=1e-300)
    result: Floats = largest * np.linalg.norm(matrix / largest, axis=0)
    return result


def svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:  # The quick routine fails, rarely, on clustered singular values.
        import scipy.linalg

        return scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


def rotation(new: Floats, old: Floats) -> Floats:
    """Return the orthogonal R that brings `R @ new` nearest to `old` (Procrustes).

    It changes no distance, and keeps outputs from flipping under the models that read them.
    """
    left, _, right = svd(old @ new.T)
    return left @ right
