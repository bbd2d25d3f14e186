"""Bring users' tensors to NumPy."""

from typing import Any

import torch


def to_host(data: Any) -> Any:
    """Turn a tensor into a NumPy array; leave anything else as it is."""
    if not isinstance(data, torch.Tensor):
        return data
    return (data.float() if data.dtype == torch.bfloat16 else data).numpy(force=True)
