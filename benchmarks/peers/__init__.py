"""Other loaders. Benchmarks use `harness`; the rest runs in the peers' own processes."""
