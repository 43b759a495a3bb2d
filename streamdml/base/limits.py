"""The limits on what is read and learned. docs/limits.md states each, and what happens past it."""

from streamdml.errors import InputError

LONGEST_LINE = 16 << 20  # in characters; also of a row whose quoted cells span lines
MOST_LINES_IN_A_ROW = 1_000
LARGEST_EVENT = 8 << 20
DEEPEST_EVENT = 64
DEEPEST_KEY = 64  # of tuples, in a label, an id, a group or a feature's name
LONGEST_INTEGER = 4_300  # in digits, in the same: Python writes and reads no more
DEEPEST_HEADER = 128  # It has to hold the deepest key.
MOST_POINTS = 10_000  # in one event
MOST_RESULTS = 1_000  # in one impression, or one request to rerank
LARGEST_BODY = 8 << 20
MOST_RECORDS = 10_000  # in one request
MOST_FEATURES = 262_144
MOST_COLUMNS = MOST_FEATURES + 1_024
MOST_COMPONENTS = 2_048
MOST_CATEGORIES = 256  # in one column
LONGEST_CATEGORY = 200  # in characters, where text is taken for a category unasked
MOST_CLASSES = 100_000
MOST_OPEN_CHUNKLETS = 10_000
LARGEST_METRIC_HEADER = 32 << 20
LARGEST_STATE_HEADER = 100_000_000  # safetensors reads no more


def require_within(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {things} are over the limit of {limit:,}")
