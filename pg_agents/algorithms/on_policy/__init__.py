"""The on-policy deep methods, which train on rollouts of a fixed length."""
