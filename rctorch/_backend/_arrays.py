"""NumPy arrays: the names of their types, and the way to and from users' tensors."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def to_host(data: Any) -> Any:
    """Turn a tensor into a NumPy array; leave anything else as it is."""
    if not isinstance(data, torch.Tensor):
        return data
    return (data.float() if data.dtype == torch.bfloat16 else data).numpy(force=True)


def like_input(result: Any, given: Any) -> Any:
    """A tensor on the device of ``given`` if that is a tensor, and an array otherwise."""
    is_tensor = isinstance(given, torch.Tensor)
    return torch.as_tensor(result, device=given.device) if is_tensor else to_host(result)


def as_array(tensor: torch.Tensor) -> Array:
    """The values in C order, as compiled loops read them."""
    return tensor.contiguous().numpy(force=True)
