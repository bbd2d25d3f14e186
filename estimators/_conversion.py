"""Conversions between what users hold and the tensors that the modules take."""

from typing import Any

import torch


def like_input(result: torch.Tensor, data: Any) -> Any:
    """Return a tensor on the device of ``data`` if that is a tensor, and an array otherwise."""
    if isinstance(data, torch.Tensor):
        return result.to(data.device)
    return result.numpy(force=True)
