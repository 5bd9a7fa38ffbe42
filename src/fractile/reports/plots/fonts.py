"""Names in any script, as text that a picture can show."""

from functools import cache

from matplotlib import font_manager

from fractile.errors import printable

_OWN = "DejaVu Sans"  # It comes with Matplotlib.
_OTHERS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Source Han Sans", "WenQuanYi Zen Hei"),
    *("Hiragino Sans", "PingFang SC", "Apple SD Gothic Neo", "Arial Unicode MS"),
    *("Yu Gothic", "Microsoft YaHei", "Malgun Gothic"),
)


@cache
def font_families() -> list[str]:
    """Matplotlib takes each character from the first that has it."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [_OWN, *(name for name in _OTHERS if name in installed)]


def drawable(name: str, limit: int = 80, families: int | None = None) -> str:
    """A character that none of the first `families` has is shown by its code, since empty boxes all look alike."""
    known = [_characters(family) for family in font_families()[:families]]
    return "".join(
        character if any(ord(character) in own for own in known) else character.encode("unicode_escape").decode()
        for character in printable(name, limit)
    )


@cache
def _characters(family: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(family)).get_charmap())
