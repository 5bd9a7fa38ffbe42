"""How spreadsheets write numbers, and missing ones. The patterns are for lower case, in Python's syntax and RE2's."""

import re

MISSING = {"", "-", "?", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none"}

# By the decimal mark. The other mark may group the digits.
NUMERALS = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    for mark, group in (".,", ",.")
}
# Spaces, apostrophes and currency signs go. Brackets are a minus, and a percent sign a hundredth.
TIDYING = (
    ("[\\s\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}$€£¥₹]", ""),
    ("\N{MINUS SIGN}", "-"),
    (r"^\((.*)\)$", r"-\1"),
    (r"%$", "e-2"),
)


def number_in(text: str) -> float:
    """Raises a ValueError unless the text is one number whichever the decimal mark is, or is plain."""
    text = text.lower()
    for pattern, replacement in TIDYING:
        text = re.sub(pattern, replacement, text)
    marks = [mark for mark, pattern in NUMERALS.items() if re.fullmatch(pattern, text)]
    if len(marks) != 1:
        return float(text)
    return float(text.replace(".,".replace(marks[0], ""), "").replace(",", "."))
