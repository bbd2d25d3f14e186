"""One number with its confidence interval."""

from typing import NamedTuple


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
        texts = (f"{x:,.0f}" if 999 < x < 1e9 else f"{x:.3g}" for x in self)
        return "{} ({} to {})".format(*texts)


def text_table(rows: list[list[str]]) -> list[str]:
    """Lines in which the cells of ``rows`` stand in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
