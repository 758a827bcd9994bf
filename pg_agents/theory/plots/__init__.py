"""The drawing code behind the public plot functions."""
