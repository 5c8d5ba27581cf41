"""The benchmark, and the checks that need a real GPU and full-size models. See docs/reference/benchmark.md."""
