"""A recurrent network that classifies trajectories."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rctorch._networks._training import Network, train

CELLS = {"lstm": nn.LSTM, "rnn": nn.RNN}
_ROWS_AT_ONCE = 2048


class RecurrentClassifier(Network):
    """Class logits from ``(n, steps, channels)``: a linear map of all the hidden states.

    All oscillators follow much the same orbit, and the class lies in the small departures from
    it. So the mean trajectory is taken out, and each step of each channel is scaled by itself.
    """

    plain = ("shape", "n_classes", "kind", "n_units")
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, int], n_classes: int, kind: str, n_units: int) -> None:
        super().__init__()
        self.shape, self.n_classes, self.kind, self.n_units = shape, n_classes, kind, n_units
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(shape, dtype=torch.float64))
        self.cell = CELLS[kind](shape[1], n_units, batch_first=True)
        self.head = nn.Linear(shape[0] * n_units, n_classes)

    def forward(self, trajectories: Tensor) -> Tensor:
        scaled = ((trajectories - self.mean) / self.deviation).clamp(-10, 10)
        return self.head(self.cell(scaled.to(self.head.weight.dtype))[0].flatten(1))

    @torch.no_grad()
    def logits(self, trajectories: Tensor) -> Tensor:
        """``forward`` for any number of rows."""
        return torch.cat([self(block) for block in trajectories.split(_ROWS_AT_ONCE)])


def hold_out(classes: Tensor, fraction: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Training and validation rows, class by class. Every class keeps a row to train on."""
    order = torch.randperm(len(classes), generator=generator)
    held = torch.zeros(len(classes), dtype=torch.bool)
    for label in classes.unique():
        members = order[classes[order] == label]
        held[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
    if not held.any():
        raise ValueError(
            "Early stopping needs a row to hold out, but each class has only 1 sample. "
            "Give more rows, or use a nearest-neighbour classifier on the features."
        )
    return (~held).nonzero()[:, 0], held.nonzero()[:, 0]


def fit_classifier(
    network: RecurrentClassifier,
    trajectories: Tensor,
    classes: Tensor,
    generator: torch.Generator,
    *,
    validation_fraction: float,
    batch_size: int,
    **schedule: Any,
) -> list[float]:
    """Train on part of the rows and stop on the rest; ``schedule`` goes to ``train``."""
    device = trajectories.device
    training, validation = (r.to(device) for r in hold_out(classes, validation_fraction, generator))
    classes = classes.to(device)
    deviation, mean = torch.std_mean(trajectories[training], dim=0, correction=0)
    network.mean.copy_(mean)
    network.deviation.copy_(deviation.where(deviation > 1e-12 * mean.abs(), torch.inf))

    def batch_losses() -> Iterator[Tensor]:
        order = torch.randperm(len(training), generator=generator).to(device)
        for rows in training[order].split(batch_size):
            yield cross_entropy(network(trajectories[rows]), classes[rows])

    def validation_loss() -> Tensor:
        return cross_entropy(network.logits(trajectories[validation]), classes[validation])

    return train(network, batch_losses, validation_loss, weight_decay=0.05, **schedule)
