"""How spreadsheets write numbers, and missing ones. The patterns are for lower case, in Python's syntax and RE2's."""

MISSING = {"", "-", "?", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none"}

# By the decimal mark. The other mark may group the digits.
NUMERALS = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    for mark, group in (".,", ",.")
}
