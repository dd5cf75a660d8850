"""Load tests and benchmarks. Run `python -m loadtest --help`."""
