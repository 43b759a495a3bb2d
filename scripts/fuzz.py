"""Fuzz one of our parsers with atheris: python scripts/fuzz.py PARSER FOLDER [libFuzzer's flags]

PARSER is tables, events, metrics or checkpoints. FOLDER keeps the corpus, and any input that
failed. Name such an input in place of FOLDER to run it again.
"""

import importlib
import logging
import pkgutil
import sys
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))


def main() -> None:
    from streamdml import compiled

    # numba cannot compile loops that were instrumented, so they are imported first.
    for loops in pkgutil.iter_modules(compiled.__path__, "streamdml.compiled."):
        importlib.import_module(loops.name)
    with atheris.instrument_imports(include=["streamdml"]):
        from tests.tables.parsers import PARSERS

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
