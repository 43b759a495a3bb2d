"""Write the metric files and points of tests/vectors: python scripts/make_vectors.py

It follows docs/formats.md with the standard library alone, and maps in 60-digit decimals. So it
shares no code with the readers that the vectors check.
"""

import base64
import hashlib
import json
import math
import struct
from decimal import Decimal, localcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple


class Model(NamedTuple):
    components: list[list[float]]
    center: list[float]
    names: list[Any] | None = None
    normalize: bool = False
    sparse: bool = False


FULL = [[2.0, -0.5, 0.1], [0.0, 1.5, -3.0], [0.25, 0.7, 1e-3]]
CENTER = [1.0, -2.5, 0.3]
PLAIN = Model(FULL, CENTER)
MODELS = {
    "plain": PLAIN,
    "named": Model(FULL, CENTER, ["rooms", "größe", 'a "b" \\ 😀']),
    "low-rank": Model(FULL[:2], CENTER, ["z", "a", "m"]),
    "normalize": Model(FULL, [0.1, -0.2, 0.3], ["a", "b", "c"], normalize=True),
    "typed-names": Model(FULL, CENTER, [0, ["a", 1], "b"]),
    "sparse": Model(FULL, [0, 0, 0], ["card", "lost", "my"], sparse=True),
}


def packed(*values: float) -> dict[str, str]:
    return {"$f32": base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()}


VECTORS = [
    [3, 4, 12],
    [0.1, -2.25e-3, 17.5],
    [1.5, None, -2],
    [math.nan, 2, 1],
    [True, False, 2],
    packed(0.1, -7.25, 3),
    packed(1, math.nan, 2) | {"ignored": 1},
]
OTHER_POINTS: dict[str, list[Any]] = {
    "plain": [CENTER, [None, None, None], {}],
    "named": [
        {'a "b" \\ 😀': 3, "rooms": 2, "größe": 50.5},
        {"rooms": 2, "größe": None},
        {"größe": True, "colour": "red"},
        {},
    ],
    "low-rank": [{"a": 1, "m": 2, "z": 3}],
    "normalize": [{"c": -4, "a": 3, "other": 100}, [3e-200, 0, 4e-200], [3e149, 4e149, 0]],
    "typed-names": [{"0": 5, "b": 2}],
    "sparse": [{"my": 0.5, "card": 2}, {"lost": 3e-200, "wallet": 9}, {"wallet": 1}, {}, [0, 0, 0]],
}
CODED = Model(FULL, CENTER, ["size", "code=2", "code=é"])
# Each with the vector that it stands for, or None if it is refused.
CATEGORY_POINTS = [
    *(({"size": 5, "code": code}, [5, 1, 0]) for code in ("2", 2, 2.0, "2.0")),
    *(({"size": 5, "code": code}, [5, 0, 1]) for code in ("é", " e\u0301 ")),
    *(({"size": 5, "code": code}, [5, 0, 0]) for code in ("É", 2.5, True)),
    *(({"size": 5, "code": code}, [5, None, None]) for code in ("", None, math.nan)),
    ({"size": 5, "code=2": 1}, [5, 1, None]),
    ({"size": " 5.0", "code": ["é", "2", "other"]}, [5, 1, 1]),
    ({"size": "NA", "code": []}, [None, 0, 0]),
    ({"size": 5, "code": [2]}, None),
]
TIME_PARTS = ["days", "weekday", "day_sin", "day_cos", "year_sin", "year_cos"]
TIMED = Model([[1 / 1024, 1, 2, 3, 4, 5]], [20_000, 3, 0, 0, 0, 0], [f"at:{n}" for n in TIME_PARTS])
# Each with its days since 1970 by its own clock, and its zone's offset in days; or None if refused.
TIME_POINTS = [
    *((at, (20_513, 0)) for at in ("2026-03-01", "2026-03-01T00:00Z", 1772323200, 1772323200_000)),
    *((at, (20_513.25, 0)) for at in ("2026-03-01 06:00", "2026-03-01T06:00:00.000", "1772344800")),
    *((f"2026-03-01T06:00{zone}", (20_513.25, 0.125)) for zone in ("+03:00", "+0300", "+03")),
    ("1969-12-31T18:00:00-06:00", (-0.25, -0.25)),
    *((at, None) for at in ("soon", "01/03/2026", "2026-02-30", True, [1])),
]
# As text, since some are not JSON.
BAD_POINTS = {
    "plain": [
        *("", "[1, 2", "[1, 2, 3] 4", "7", '"sku-1"', "null", "[]", "[1, 2]", "[1, 2, 3, 4]"),
        *('[1, "2", 3]', "[1, [2], 3]", "[[1, 2, 3]]", "[1, {}, 3]", '{"0": 1, "1": 2, "2": 3}'),
        *("[1, 2, Infinity]", "[1, 2, -2e150]", "[1, 2, 1e999]"),
        *('{"$f32": 7}', '{"$f32": "AAAA"}', '{"$f32": "AAAAAAAA!AAAAAAAA"}'),
        *map(json.dumps, [packed(1, 2), packed(1, 2, math.inf)]),
    ],
    "named": ['{"rooms": "two"}', '{"rooms": [2]}', '{"rooms": 2e150}', "[1, 2]"],
    "sparse": ['{"card": "two"}', '{"card": 2e150}', "[1, 2]"],
    "normalize": ["[0, 0, 0]", "[null, 0, null]", "{}"],
}


def metric_file(model: Model, *, spaced: bool = False, **changes: Any) -> bytes:
    blank, separators = "0" * 64, (", ", ": ") if spaced else (",", ":")
    metadata = {
        "checksum": blank,
        "events": 12,
        "feature_names": model.names,
        "feature_scales": None,
        "format_version": 1,
        "kind": "mahalanobis",
        "learner": None,
        "normalize": model.normalize,
    } | changes
    if model.sparse:
        metadata |= {"format_version": 2, "sparse": True}
    rank, width = len(model.components), len(model.components[0])
    tensors = [
        ("center", [len(model.center)], model.center),
        ("components", [rank, width], list(chain(*model.components))),
    ]
    entry = json.dumps(metadata, separators=separators, ensure_ascii=not spaced)
    header: dict[str, Any] = {"__metadata__": {"streamdml": entry}}
    data = b""
    for name, shape, values in reversed(tensors) if spaced else tensors:
        offsets = [len(data), len(data) + 8 * len(values)]
        header[name] = {"dtype": "F64", "shape": shape, "data_offsets": offsets}
        data += struct.pack(f"<{len(values)}d", *values)
    text = json.dumps(header, separators=separators, ensure_ascii=False).encode()
    text += b"" if spaced else b" " * (-len(text) % 8)
    file = struct.pack("<Q", len(text)) + text + data
    return file.replace(blank.encode(), hashlib.sha256(file).hexdigest().encode(), 1)


def refused_files() -> dict[str, tuple[bytes, str]]:
    """Each has a word that both of our readers use in refusing it."""
    good = metric_file(PLAIN)
    return {
        "empty": (b"", "cut off"),
        "cut-header": (good[:40], "cut off"),
        "cut-data": (good[:-8], "checksum"),
        "extra-byte": (good + b"\0", "checksum"),
        "flipped-bit": (good[:-9] + bytes([good[-9] ^ 1]) + good[-8:], "checksum"),
        "altered-metadata": (good.replace(b":12,", b":13,"), "checksum"),
        "no-checksum": (metric_file(PLAIN, checksum=None), "checksum"),
        "other-kind": (metric_file(PLAIN, kind="kernel"), "kind"),
        "newer-version": (metric_file(PLAIN, format_version=1000), "version"),
        "sparse-center": (metric_file(Model(FULL, CENTER, sparse=True)), "centre"),
        "short-center": (metric_file(Model(FULL, CENTER[:2])), "center"),
        "not-finite": (metric_file(Model([[1, math.nan, 0]], CENTER)), "finite"),
        "too-few-names": (metric_file(Model(FULL, CENTER, ["a", "b"])), "names"),
        "repeated-name": (metric_file(Model(FULL, CENTER, ["a", "b", "a"])), "distinct"),
    }


def mapped(model: Model, point: Any) -> list[float]:
    if isinstance(point, list):
        values = point
    elif "$f32" in point:
        values = [value for (value,) in struct.iter_unpack("<f", base64.b64decode(point["$f32"]))]
    else:
        names = model.names or [None] * len(model.center)
        values = [point.get(name) if isinstance(name, str) else None for name in names]
    with localcontext(prec=60):
        x = {j: Decimal(v) for j, v in enumerate(values) if v is not None and not math.isnan(v)}
        length = sum(v * v for v in x.values()).sqrt() if model.normalize else 1
        offsets = {j: v / length - Decimal(model.center[j]) for j, v in x.items()}
        y = [sum((Decimal(row[j]) * offsets[j] for j in x), Decimal()) for row in model.components]
        size = sum(v * v for v in y).sqrt() if model.sparse else 1
        return [float(v / (size or 1)) for v in y]


def time_parts(days: float, offset: float) -> list[float]:
    day, year = math.tau * (days % 1), math.tau * (days / 365.2425 % 1)
    cycles = [wave(angle) for angle in (day, year) for wave in (math.sin, math.cos)]
    return [days - offset, (math.floor(days) + 3) % 7, *cycles]


def write_all(folder: Path) -> None:
    def write(name: str, data: bytes) -> str:
        (folder / f"{name}.safetensors").write_bytes(data)
        return f"{name}.safetensors"

    def write_lines(name: str, lines: list[dict[str, Any]]) -> None:
        (folder / name).write_bytes("".join(json.dumps(line) + "\n" for line in lines).encode())

    def examples(file: str, model: Model, points: list[Any]) -> list[dict[str, Any]]:
        return [{"file": file, "point": json.dumps(p), "mapped": mapped(model, p)} for p in points]

    points = []
    for name, model in MODELS.items():
        file = write(name, metric_file(model))
        points += examples(file, model, VECTORS + OTHER_POINTS[name])
        points += [{"file": file, "point": bad, "mapped": None} for bad in BAD_POINTS.get(name, [])]
    # As another writer might lay it out: spaces, raw UTF-8, no padding, and a key of its own.
    file = write("other-writer", metric_file(MODELS["named"], spaced=True, owner="search team"))
    dense = write("dense-version-2", metric_file(PLAIN, format_version=2, sparse=False))
    points += examples(dense, PLAIN, VECTORS)
    coded = write("categories", metric_file(CODED, categories={"code": ["2", "é"]}))
    for point, vector in CATEGORY_POINTS:
        expected = vector and mapped(CODED, vector)
        points.append({"file": coded, "point": json.dumps(point), "mapped": expected})
    timed = write("times", metric_file(TIMED, format_version=3, sparse=False, times=["at"]))
    for at, time in TIME_POINTS:
        expected = time and mapped(TIMED, time_parts(*time))
        points.append({"file": timed, "point": json.dumps({"at": at}), "mapped": expected})
    points += examples(timed, TIMED, [{"at": None}, {"at": ""}])
    write_lines("points.jsonl", points + examples(file, MODELS["named"], OTHER_POINTS["named"]))

    refused = [
        {"file": write(f"refused-{name}", data), "mentions": word}
        for name, (data, word) in refused_files().items()
    ]
    write_lines("refused.jsonl", refused)


if __name__ == "__main__":
    write_all(Path(__file__).resolve().parent.parent / "tests" / "vectors")
