"""Dates and times in Stata, SPSS and SAS, which are plain numbers but for their display format."""

import re

import numpy as np

MICROSECONDS_A_DAY = 86_400 * 10**6
MOST_YEARS = 100_000  # from the epoch. Anything beyond is no date, and would overflow
_1960 = np.datetime64("1960-01-01", "us")
_GREGORIAN = np.datetime64("1582-10-14", "us")
_STATA_MONTHS = {"m": 1, "q": 3, "h": 6}
_STATA_DATE_PARTS = re.compile(r"CC|cc|YY|yy|JJJ|jjj|Mon|mon|NN|nn|DD|dd|[Dd][Aa]|WW|ww")
# The first of the month after each leap second. Stata's %tC counts them, and %tc does not.
_LEAP_SECONDS = np.array(
    [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)]
    + [
        f"{year}-01"
        for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)
    ],
    "datetime64[us]",
)
_SPSS_DATES = re.compile(r"[AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS")
_SPSS_TIMES = re.compile(r"[DM]?TIME")
_SAS_DATES = re.compile(
    r"DATE|DAY|DOWNAME|JULDAY|JULIAN|MON(NAME|TH|YY)|QTRR?|WEEK(DAT[EX]|DAY|[UVW])|WORDDAT[EX]|YEAR"
    r"|YYMON|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYWEEK[UVW]|([BE]|IS)8601DA|NLDATE\w*"
    r"|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO"
)
_SAS_DATETIMES = re.compile(
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|([BE]|IS)8601(D[NTXZ]|LX)|NLDATM\w*"
    r"|EURDFDT"
)
_SAS_TIMES = re.compile(r"TIME|TIMEAMPM|HHMM|HOUR|MMSS|TOD|([BE]|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)")


def as_times(numbers: np.ndarray, display: str, program: str) -> np.ndarray | None:
    """Return the dates or durations that the numbers stand for, or None if they are just numbers."""
    if program == "Stata":
        return _stata_times(numbers, display)
    name = re.sub(r"\d*(\.\d*)?$", "", display.upper())
    seconds = 10**6
    if (_SPSS_TIMES if program == "SPSS" else _SAS_TIMES).fullmatch(name):
        return _spans(numbers, seconds)
    if program == "SPSS":
        return _GREGORIAN + _spans(numbers, seconds) if _SPSS_DATES.fullmatch(name) else None
    if _SAS_DATETIMES.fullmatch(name):
        return _1960 + _spans(numbers, seconds)
    return _1960 + _spans(numbers, MICROSECONDS_A_DAY) if _SAS_DATES.fullmatch(name) else None


def _stata_times(numbers: np.ndarray, display: str) -> np.ndarray | None:
    """A week, month, quarter or half-year is its first day. A year (%ty) stays a number."""
    if not (match := re.fullmatch(r"%-?(?:t([cCdwmqh])|d)(.*)", display)):
        return None
    unit, details = match[1] or "d", match[2]
    if unit == "d":
        return _1960 + _spans(numbers, MICROSECONDS_A_DAY)
    if unit == "w":  # every year has 52, and the first begins on 1 January
        return _months(numbers // 52 * 12) + _spans(numbers % 52 * 7, MICROSECONDS_A_DAY)
    if unit in _STATA_MONTHS:
        return _months(np.floor(numbers) * _STATA_MONTHS[unit])
    spans = _spans(numbers, 1000)
    shows_no_date = details and not _STATA_DATE_PARTS.search(details)
    if shows_no_date and not (np.abs(spans) > np.timedelta64(366, "D")).any():
        return spans
    second, times = np.timedelta64(1, "s"), _1960 + spans
    if unit == "C":
        ends = np.sort(_LEAP_SECONDS) + np.arange(1, len(_LEAP_SECONDS) + 1) * second
        times -= np.searchsorted(ends, times, "right") * second
    return times


def _spans(numbers: np.ndarray, microseconds: int) -> np.ndarray:
    _check_range(numbers, MOST_YEARS * 365 * MICROSECONDS_A_DAY / microseconds)
    return np.rint(numbers * microseconds).astype("timedelta64[us]")


def _months(numbers: np.ndarray) -> np.ndarray:
    _check_range(numbers, MOST_YEARS * 12)
    return (np.datetime64("1960-01") + numbers.astype("timedelta64[M]")).astype("datetime64[us]")


def _check_range(numbers: np.ndarray, most: float) -> None:
    if (np.abs(numbers) > most).any():
        raise OverflowError("a date or a time is out of range")
