"""The interactive lecture: a marimo notebook, and the functions that its views share."""
