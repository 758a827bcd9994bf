"""Text formatting and matplotlib drawing for the render modes."""
