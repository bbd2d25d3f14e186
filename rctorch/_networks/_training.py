"""Small neural networks on top of the features: one seeded training loop for all of them."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from tqdm import trange

Network = TypeVar("Network", bound=nn.Module)


def initialized(build: Callable[[], Network], generator: torch.Generator, device: Any) -> Network:
    """Build a network whose weights come from ``generator``, leaving torch's own untouched."""
    with torch.device("meta"):
        network = build()
    network.to_empty(device="cpu")
    for parameter in network.parameters():
        bound = 1 / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else 0
        nn.init.uniform_(parameter, -bound, bound, generator=generator)
    return network.to(device)


def restored(build: Callable[[], Network], weights: dict[str, Tensor], device: Any) -> Network:
    """Build a network with the ``weights`` of a saved ``state_dict``."""
    network = initialized(build, torch.Generator(), device)
    network.load_state_dict(weights)
    return network.eval()


@torch.enable_grad()
def train(
    network: nn.Module,
    batch_losses: Callable[[], Iterable[Tensor]],
    validation_loss: Callable[[], Tensor],
    *,
    learning_rate: float,
    max_epochs: int,
    patience: int,
    verbose: bool,
) -> list[float]:
    """AdamW with early stopping. Returns the validation loss after each epoch.

    Training ends once ``patience`` epochs bring no better validation loss, and the network is
    left with the weights of its best epoch. ``batch_losses`` yields the losses of one epoch.
    """
    optimizer = torch.optim.AdamW(
        network.parameters(), learning_rate, weight_decay=0.05, fused=True
    )
    losses: list[float] = []
    best_loss, best_epoch, best_weights = math.inf, 0, None
    with trange(max_epochs, desc="Training", unit="epoch", disable=not verbose) as bar:
        for epoch in bar:
            for loss in batch_losses():
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
            with torch.no_grad():
                losses.append(float(validation_loss()))
            bar.set_postfix(validation=losses[-1], refresh=False)
            if losses[-1] < best_loss - 1e-4:
                best_loss, best_epoch = losses[-1], epoch
                best_weights = copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= patience:
                break
    if best_weights is None:
        raise FloatingPointError("The validation loss was never finite. Lower learning_rate.")
    network.load_state_dict(best_weights)
    network.zero_grad()
    network.eval()
    return losses
