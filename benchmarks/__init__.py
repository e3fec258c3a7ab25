"""Timings on seeded, made-up inputs. Run one as `python -m benchmarks.<name>`; docs/performance.md has the figures."""
