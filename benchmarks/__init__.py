"""Timings, the rehearsal and the simulated GPU. Run a module as `python -m benchmarks.<name>`; the docs name each."""
