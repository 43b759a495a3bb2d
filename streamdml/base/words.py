"""The words of a point: those of its texts, and perhaps its numbers that are often absent."""

import math
import re
import unicodedata
from collections.abc import Container, Hashable
from typing import Any, NamedTuple

from streamdml.base.categories import as_text, is_tags
from streamdml.base.discovery import is_word
from streamdml.base.features import Features, is_mapping
from streamdml.base.validation.values import read_number

_LONGEST_WORD, _MOST_WORDS = 64, 2000
# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\w\u0900-\u0dff])+")


class Word(str):
    """The name of a word, such as `body:card`, as opposed to a name that the point had."""

    __slots__ = ()


class WordColumns(NamedTuple):
    """Which of a point's values are words. With `rest`, so is each number that is no feature."""

    texts: tuple[str, ...] = ()
    rest: bool = False

    def split(self, point: Any, features: Features) -> tuple[Any, dict[Hashable, float]]:
        """Return a point without its words, and how often it has each of them."""
        if not is_mapping(point):
            return point, {}
        others, counts = {}, dict[Hashable, float]()
        known: Container[Hashable] = (
            features.encoding.raw | features.positions.keys() if self.rest else ()
        )
        for name, value in point.items():
            if name in self.texts:
                for word in words_in(value):
                    key = Word(f"{name}:{word}")
                    counts[key] = counts.get(key, 0.0) + 1
            elif not self.rest or name in known or is_word(value):
                others[name] = value
            elif (number := read_number(value, name)) and not math.isnan(number):
                counts[name] = number
        return others, counts


def folded(value: Any) -> str:
    """Return a text, or a list of tags, in lower case and in one Unicode form."""
    text = " ".join(sorted(value)) if is_tags(value) else as_text(value)
    return unicodedata.normalize("NFKC", text).lower()


def words_in(value: Any) -> list[str]:
    return [word[:_LONGEST_WORD] for word in _WORD.findall(folded(value))[:_MOST_WORDS]]
