"""One number with its confidence interval, and how numbers are printed."""

from typing import Any, NamedTuple


class Estimate(NamedTuple):
    """One number with its confidence interval.

    Attributes
    ----------
    value : float
    low, high : float
        The ends of the interval.

    Examples
    --------
    >>> Estimate(2.0, 1.5, 2.75)
    2 (1.5 to 2.75)
    """

    value: float
    low: float
    high: float

    def __repr__(self) -> str:
        return "{} ({} to {})".format(*map(_number, self))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 999 < value < 1e9 else f"{value:.3g}"


def rate_text(rate: Estimate, count: float) -> str:
    """A rate that rests on no transition is only known to lie below a bound."""
    return f"under {_number(rate.high)}" if count < 0.5 and not rate.low > rate.value else str(rate)


def point_text(values: Any, digits: int = 4) -> str:
    return ", ".join(f"{value:.{digits}g}" for value in values)


def text_table(rows: list[list[str]]) -> list[str]:
    """Lines in which the cells of ``rows`` stand in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
