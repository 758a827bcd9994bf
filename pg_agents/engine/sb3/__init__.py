"""Integration with SB3: callbacks, Monitor, buffers and the saved zip."""
