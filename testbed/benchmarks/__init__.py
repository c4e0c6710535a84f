"""The benchmarks of docs/benchmarks.md that `scripts/benchmark` runs."""
