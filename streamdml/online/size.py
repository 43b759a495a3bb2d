"""The limits on a learner's size."""

from streamdml.errors import InputError

MOST_COMPONENTS = 2_048
MOST_FEATURES = 262_144


def require_size(rank: int, width: int) -> None:
    if width > MOST_FEATURES:
        raise InputError(
            f"{width:,} features are over the limit of {MOST_FEATURES:,}, even with n_components"
        )
    if rank > MOST_COMPONENTS:
        raise InputError(
            f"{width:,} features would need a {rank:,} x {width:,} matrix: set n_components to "
            f"{MOST_COMPONENTS:,} or less, such as 64, to learn a metric of low rank"
        )
