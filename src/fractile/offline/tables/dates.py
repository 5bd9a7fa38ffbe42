"""Dates and times of day, as instants that sort."""

import datetime
import re
from itertools import takewhile
from typing import Any

import numpy as np
from jaxtyping import Float

from fractile.offline.tables.columns import Column

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_PARTS = {"D": r"(?P<day>\d\d?)", "M": r"(?P<month>\d\d?)", "Y": r"(?P<year>\d{4}|\d\d)(?!\d)"}
_PARTS["N"] = f"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_DATES = [
    re.compile(form.format(**_PARTS), re.IGNORECASE)
    for form in (
        r"(?=\d\d\d\d){Y}[-/.]{M}([-/.]{D})?(?!\d)",
        r"{D}[-/.]{M}[-/.]{Y}",
        r"{M}[-/]{D}[-/]{Y}",
        r"{D}\W+{N}\W+{Y}",
        r"{N}\W+{D}\W+{Y}",
    )
]
_TIME = re.compile(
    r"[\sT,_]*((?P<hour>\d\d?)([:.](?P<minute>\d\d)([:.](?P<second>\d\d([.,]\d+)?))?)?\s*((?P<half>[ap])\.?m\.?)?)?"
    r"\s*(?P<zone>[a-z]*)\s*((?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)


def date_order(column: Column) -> Float[np.ndarray, " row"] | None:
    """Each row's rank in time, where the labels are such as 2024-01-31 1:30 PM or 31.01.2024 13:30+01:00.

    There is none where 01/02/2024 sorts otherwise as each of its readings, or for zones that are only named and differ.
    """
    orders = {ranks for form in _DATES if (ranks := _ranks(column.labels, form))}
    if len(orders) != 1:
        return None
    return np.array([*orders.pop(), np.nan])[np.nan_to_num(column.values, nan=-1).astype(int)]


def _ranks(labels: tuple[str, ...], form: re.Pattern[str]) -> tuple[int, ...]:
    """Empty unless every label has that form."""
    instants = list(takewhile(bool, (_instant(label, form) for label in labels)))
    if len(instants) < len(labels) or len({instant[-1] for instant in instants}) > 1:
        return ()
    ranks = {instant: rank for rank, instant in enumerate(sorted(set(instants)))}
    return tuple(ranks[instant] for instant in instants)


def _instant(label: str, form: re.Pattern[str]) -> tuple[Any, ...]:
    """The minute, the second and the zone that they are in, or nothing."""
    date = form.match(label)
    if not date or not (time := _TIME.fullmatch(label, date.end())):
        return ()
    month = int(date["month"]) if date["month"].isdigit() else 1 + _MONTHS.index(date["month"].lower())
    year = int(date["year"]) if date["year"][2:] else 1969 + (int(date["year"]) - 69) % 100  # As strptime does.
    try:
        day = datetime.date(year, month, int(date["day"] or 1)).toordinal()
    except ValueError:
        return ()
    hour, minute, hours, minutes = (int(time[part] or 0) for part in ("hour", "minute", "hours", "minutes"))
    hour = hour % 12 + 12 * (time["half"].lower() == "p") if time["half"] else hour
    offset = (60 * hours + minutes) * (-1 if time["sign"] == "-" else 1)
    zone = "UTC" if time["sign"] or time["zone"].upper() in ("Z", "GMT") else time["zone"].upper()
    return 60 * (24 * day + hour) + minute - offset, float((time["second"] or "0").replace(",", ".")), zone
