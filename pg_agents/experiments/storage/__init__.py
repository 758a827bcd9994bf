"""Run records and the results database."""
