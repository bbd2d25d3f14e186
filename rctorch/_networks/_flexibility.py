"""A small network from the descriptors of residues to their B-factors."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rctorch._networks._training import Network, train

_BATCH, _FEWEST_BATCHES = 512, 60


class FlexibilityNetwork(Network):
    """Two hidden layers, from ``(residues, n_descriptors)`` to standardised ``(residues,)``."""

    plain = ("n_descriptors", "n_units")

    def __init__(self, n_descriptors: int, n_units: int) -> None:
        super().__init__()
        self.n_descriptors, self.n_units = n_descriptors, n_units
        first, second = nn.Linear(n_descriptors, n_units), nn.Linear(n_units, n_units)
        self.layers = nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), nn.Linear(n_units, 1))

    def forward(self, descriptors: Tensor) -> Tensor:
        return self.layers(descriptors)[:, 0]


def fit_flexibility(
    network: FlexibilityNetwork,
    descriptors: Sequence[Tensor],
    profiles: Sequence[np.ndarray],
    generator: torch.Generator,
    n_epochs: int,
    verbose: bool,
) -> None:
    """Minimise the Huber loss of each protein's standardised profile.

    Residues of small proteins are drawn more often, so that a few huge ones do not decide all.
    """
    rows = torch.cat(list(descriptors))
    targets = rows.new_tensor(np.concatenate([(b - b.mean()) / b.std() for b in profiles]))
    sizes = torch.tensor([len(profile) for profile in profiles])
    chances = (sizes.clamp(min=50).double() ** -0.6).repeat_interleave(sizes)
    n_batches = max(_FEWEST_BATCHES, n_epochs * len(rows) // _BATCH)
    drawn = torch.multinomial(chances, n_batches * _BATCH, True, generator=generator)
    batches = iter(drawn.view(n_batches, _BATCH).to(rows.device))

    def next_loss() -> Iterator[Tensor]:
        batch = next(batches)
        yield nn.functional.huber_loss(network(rows[batch]), targets[batch], delta=1.5)

    train(
        network,
        next_loss,
        n_rounds=n_batches,
        learning_rate=5e-3,
        weight_decay=0.5,
        verbose=verbose,
    )
