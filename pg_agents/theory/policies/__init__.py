"""Float64 snapshots of the policies of models."""
