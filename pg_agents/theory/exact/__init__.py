"""Linear algebra and dynamic programming on a `FiniteMDP`."""
