"""A base for modules whose buffers take their sizes from data or from a random draw."""

from collections.abc import Mapping
from typing import Any, Self

from torch import Tensor, nn


class SizedByState(nn.Module):
    """``load_state_dict`` resizes the buffers named in ``resizable`` to what it is given."""

    resizable: tuple[str, ...] = ()

    @classmethod
    def from_buffers(cls, buffers: Mapping[str, Tensor]) -> Self:
        """Build the module from the entries of its ``state_dict``, drawing nothing."""
        module = cls.__new__(cls)
        nn.Module.__init__(module)
        for name, tensor in buffers.items():
            module.register_buffer(name, tensor)
        return module

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        for name in self.resizable:
            if (incoming := state_dict.get(prefix + name)) is not None:
                buffer = getattr(self, name)
                if buffer.shape != incoming.shape:
                    buffer.data = buffer.new_empty(incoming.shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)
