"""Random words that depend on a stream and a counter alone: on no device, thread or block size.

Each function takes int64 tensors, arrays or, inside a kernel, scalars.
"""

from typing import Any

from rctorch._backend._fused import formula


@formula
def scramble(word: Any) -> Any:
    """The SplitMix64 finaliser, which maps 0 to 0. The masks make the signed shifts logical."""
    word = (word ^ ((word >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    word = (word ^ ((word >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return word ^ ((word >> 31) & 0x1FFFFFFFF)


@formula
def random_word(stream: Any, counter: Any) -> Any:
    """Word number ``counter`` of a stream."""
    return scramble(stream ^ (counter * -0x61C8864680B583EB))


@formula
def pick(word: Any, count: Any) -> Any:
    """A uniform index below ``count``, from a random word."""
    return ((word & 0x7FFFFFFF) * count) >> 31
