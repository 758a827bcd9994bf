"""A colorblind-safe palette."""

FOREGROUND = "#222b36"
GRAY = "#7a8594"
AGENT_COLOR = "#d55e00"
BLUE = "#0072b2"
GREEN = "#009e73"
ACTION_COLORS = (BLUE, "#b8508f", GREEN, "#b07a00", "#56b4e9", FOREGROUND)
FILL_COLORS = {"normal": "#f3f5f8", "special": "#fbe7b5", "terminal": "#bfe8d9"}
