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
