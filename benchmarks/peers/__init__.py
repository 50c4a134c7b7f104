"""Other loaders, for comparison. Benchmarks use `harness`; the rest runs in the peers' processes."""
