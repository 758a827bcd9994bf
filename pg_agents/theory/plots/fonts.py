"""Font fallback for characters that matplotlib's configured font lacks, such as Chinese."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def add_fallback_fonts(text: Text) -> None:
    """Extend the font families of `text` with installed fonts that have its missing characters."""
    if text.get_text().isascii():
        return
    font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    if missing := frozenset(text.get_text()) - _select_supported(font, text.get_text()) - {"\n"}:
        text.set_fontfamily([*text.get_fontfamily(), *_find_font_families(missing)])


@cache
def _find_font_families(characters: frozenset[str]) -> list[str]:
    families = []
    for font in _load_installed_fonts():
        if supported := _select_supported(font, "".join(characters)):
            font_manager.fontManager.addfont(str(font.fname))
            families.append(font.family_name)
            characters -= supported
            if not characters:
                break
    return families


def _load_installed_fonts() -> Iterator[FT2Font]:
    # Matplotlib's cached font list lacks the fonts that were installed after its first import.
    paths = {*font_manager.findSystemFonts(), *(entry.fname for entry in font_manager.fontManager.ttflist)}
    for path in sorted(paths):
        with suppress(OSError, RuntimeError):  # a file that FreeType cannot read
            font = FT2Font(path)
            # Last Resort maps every character to a placeholder box.
            if font.scalable and not font.family_name.startswith("Last Resort"):
                yield font


def _select_supported(font: FT2Font, characters: str) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}
