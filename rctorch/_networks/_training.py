"""What the networks share: seeded weights, their state, and one training loop."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn
from tqdm import trange

from rctorch._backend import Stateful


class Network(Stateful):
    """A network whose constructor takes the values that ``plain`` names."""

    @classmethod
    def seeded(cls, generator: torch.Generator, **design: Any) -> Self:
        """Draw the weights from ``generator``, leaving torch's own untouched."""
        network = cls._blank(design)
        for parameter in network.parameters():
            bound = 1 / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else 0
            nn.init.uniform_(parameter, -bound, bound, generator=generator)
        return network

    @classmethod
    def state_around(cls, design: tuple[Any, ...], weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The whole ``state_dict`` for the constructor's arguments and bare ``weights``."""
        description = cls._blank(dict(zip(cls.plain, design, strict=True))).get_extra_state()
        return weights | {"_extra_state": description}

    @classmethod
    def _blank(cls, values: dict[str, Any]) -> Self:
        with torch.device("meta"):
            network = cls(**values)
        return network.to_empty(device="cpu").eval()


@torch.enable_grad()
def train(
    network: nn.Module,
    batch_losses: Callable[[], Iterable[Tensor]],
    validation_loss: Callable[[], Tensor] | None = None,
    *,
    n_rounds: int,
    learning_rate: float,
    weight_decay: float,
    patience: float = math.inf,
    verbose: bool,
) -> list[float]:
    """AdamW on the losses that ``batch_losses`` yields in each round.

    With a ``validation_loss``, training ends once ``patience`` rounds bring no better one, and
    keeps the best round's weights; its values are returned. Without, the rate falls to zero.
    """
    optimizer = torch.optim.AdamW(
        network.train().parameters(), learning_rate, weight_decay=weight_decay, fused=True
    )
    losses: list[float] = []
    best_loss, best_round, best_weights = math.inf, 0, None
    with trange(n_rounds, desc="Training", unit="round", disable=not verbose) as bar:
        for done in bar:
            for loss in batch_losses():
                loss.backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            if validation_loss is None:
                optimizer.param_groups[0]["lr"] -= learning_rate / n_rounds
                continue
            with torch.no_grad():
                losses.append(float(validation_loss()))
            bar.set_postfix(validation=losses[-1], refresh=False)
            if losses[-1] < best_loss - 1e-4:
                best_loss, best_round = losses[-1], done
                best_weights = copy.deepcopy(network.state_dict())
            elif done - best_round >= patience:
                break
    if best_weights is not None:
        network.load_state_dict(best_weights)
    elif losses:
        raise FloatingPointError("The validation loss was never finite. Lower learning_rate.")
    network.eval()
    return losses
