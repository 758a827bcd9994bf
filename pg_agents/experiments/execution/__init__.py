"""Training, evaluating and scheduling the runs of a comparison."""
