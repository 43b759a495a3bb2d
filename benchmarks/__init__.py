"""The measurements behind docs/benchmarks.md. Run `python -m benchmarks DATA_FOLDER`."""
