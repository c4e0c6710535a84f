"""What the benchmarks and the soak need to drive real processes."""
