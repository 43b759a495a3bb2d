"""Fuzz one of our parsers with atheris: python scripts/fuzz.py PARSER FOLDER [libFuzzer's flags]

PARSER is tables, events, metrics or checkpoints. FOLDER keeps the corpus, and any input that
failed. Name such an input in place of FOLDER to run it again.
"""

import logging
import sys
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))


def main() -> None:
    # Only our own code guides the search. numba cannot compile loops that were instrumented.
    import river.base  # noqa: F401

    import streamdml.compiled.layout  # noqa: F401

    with atheris.instrument_imports(include=["streamdml"], exclude=["streamdml.compiled"]):
        from tests.files.parsers import PARSERS

    parsers = {parser.__name__: parser for parser in PARSERS}
    if len(sys.argv) < 3 or sys.argv[1] not in parsers:
        sys.exit(__doc__)
    parser, target = parsers[sys.argv[1]], Path(sys.argv[2])
    flags = ["-max_total_time=600", "-timeout=20", "-max_len=2048", "-print_final_stats=1"]
    if not target.is_file():
        flags.append(f"-artifact_prefix={target}/")
        target /= "corpus"
        target.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(PARSERS[parser]):
            (target / f"seed-{number}").write_bytes(seed)
    logging.disable()
    warnings.simplefilter("ignore")
    atheris.Setup([sys.argv[0], *flags, *sys.argv[3:], str(target)], parser)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
