"""Dates and times of day, as instants that sort."""

import datetime
import re

import numpy as np
from jaxtyping import Float

from fractile.tables.columns import Column

_YEAR_FIRST = re.compile(r"(?P<year>\d{4})[-/.](?P<month>\d\d?)([-/.](?P<day>\d\d?))?(?!\d)")
_DAY_FIRST = re.compile(r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})")
_TIME = re.compile(
    r"[\sT,_]*((?P<hour>\d\d?)([:.](?P<minute>\d\d)([:.](?P<second>\d\d([.,]\d+)?))?)?\s*((?P<half>[ap])\.?m\.?)?)?"
    r"\s*(?P<zone>[a-z]*)\s*((?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)


def date_order(column: Column) -> Float[np.ndarray, " row"] | None:
    """Each row's rank in time, where the labels are such as 2024-01-31 1:30 PM or 31.01.2024 13:30+01:00.

    There is none for 01/02/2024, which reads both ways, or for times in zones that are only named and differ.
    """
    instants = [_instant(label) for label in column.labels]
    known = [instant for instant in instants if instant]
    if not known or len(known) < len(instants) or len({zone for _, zone in known}) > 1:
        return None
    ranks = {instant: rank for rank, instant in enumerate(sorted(set(known)))}
    return np.array([*map(ranks.get, known), np.nan])[np.nan_to_num(column.values, nan=-1).astype(int)]


def _instant(label: str) -> tuple[tuple[int, float], str] | None:
    """The minute and the second, and the zone that they are in."""
    date = _YEAR_FIRST.match(label) or _DAY_FIRST.match(label)
    if not date or not (time := _TIME.fullmatch(label, date.end())):
        return None
    try:
        day = datetime.date(int(date["year"]), int(date["month"]), int(date["day"] or 1)).toordinal()
    except ValueError:
        return None
    hour, minute, hours, minutes = (int(time[part] or 0) for part in ("hour", "minute", "hours", "minutes"))
    hour = hour % 12 + 12 * (time["half"].lower() == "p") if time["half"] else hour
    offset = (60 * hours + minutes) * (-1 if time["sign"] == "-" else 1)
    zone = "UTC" if time["sign"] or time["zone"].upper() in ("Z", "GMT") else time["zone"].upper()
    return (60 * (24 * day + hour) + minute - offset, float((time["second"] or "0").replace(",", "."))), zone
