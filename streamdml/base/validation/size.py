"""The limits on a learner's size."""

from streamdml.base.limits import MOST_COMPONENTS
from streamdml.errors import InputError


def require_size(rank: int, width: int) -> None:
    if rank > MOST_COMPONENTS:
        raise InputError(
            f"{width:,} features would need a {rank:,} x {width:,} matrix: set n_components to "
            f"{MOST_COMPONENTS:,} or less, such as 64, to learn a metric of low rank"
        )
