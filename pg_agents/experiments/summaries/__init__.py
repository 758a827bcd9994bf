"""Statistics and tables computed from run records."""
