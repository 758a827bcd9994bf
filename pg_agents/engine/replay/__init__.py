"""Experience replay and exploration noise for off-policy rules, on SB3's own objects."""
