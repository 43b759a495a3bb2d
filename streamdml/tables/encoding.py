"""The encoding of a text, as charset-normalizer finds it."""

import charset_normalizer

# Those that write ASCII as ASCII, the likeliest first. The library ranks by how much a text is like
# prose, which a table is not: it would take the UTF-8 of a lone "Ü" for the cp1252 of "Ãœ".
BYTE_ENCODINGS = ("utf_8", "cp1252", "latin_1")
_WIDE_ENCODINGS = ("utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
# The whole sample has to decode, but only its first bytes have to look like text. UTF-16 that is
# read by the byte scores 4, and so may cells of symbols in mixed scripts further down.
_JUDGED_BYTES, _MOST_MESS = 16, 2.5


def encoding_of(sample: bytes) -> str | None:
    """Return the encoding of some whole characters, or None if they are not text."""
    matches = charset_normalizer.from_bytes(
        sample,
        steps=1,
        chunk_size=_JUDGED_BYTES,
        threshold=_MOST_MESS,
        cp_isolation=[*BYTE_ENCODINGS, *_WIDE_ENCODINGS],
        preemptive_behaviour=False,
    )
    fitting = [name for match in matches for name in match.could_be_from_charset]
    return next((name for name in (*BYTE_ENCODINGS, *fitting) if name in fitting), None)


def whole_characters(start: bytes) -> bytes:
    """Shorten the start of a text so that it does not end within a character."""
    if start.endswith(b"\n") and b"\0" not in start:
        return start
    ends = range(len(start) // 4 * 4, 0, -4)
    return start[: next((end for end in ends if start[end - 2 : end].isascii()), 0)]
