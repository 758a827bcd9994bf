"""Plots, formatted tables, CSV files and the HTML report."""
