"""A small network from residue descriptors to B-factors that are standardised within a protein."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from rctorch.proteins._descriptors import standardize

_BATCH = 512
_FEWEST_STEPS = 60
_LEARNING_RATE = 5e-3


def flexibility_network(n_descriptors: int, n_units: int) -> nn.Module:
    """Two hidden layers, from ``(residues, n_descriptors)`` to ``(residues,)``."""
    first, second = nn.Linear(n_descriptors, n_units), nn.Linear(n_units, n_units)
    return nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), nn.Linear(n_units, 1), nn.Flatten(0))


@torch.enable_grad()
def fit_flexibility(
    network: nn.Module,
    descriptors: Sequence[Tensor],
    profiles: Sequence[np.ndarray],
    generator: torch.Generator,
    n_epochs: int,
    verbose: bool,
) -> None:
    """AdamW on the Huber loss, with a rate that falls to zero.

    Residues of small proteins are drawn more often, so that a few huge ones do not decide all.
    """
    rows = torch.cat(list(descriptors))
    targets = torch.from_numpy(np.concatenate([standardize(b) for b in profiles])).to(rows)
    sizes = torch.tensor([len(profile) for profile in profiles])
    chances = (sizes.clamp(min=50).double() ** -0.6).repeat_interleave(sizes)
    n_steps = max(_FEWEST_STEPS, n_epochs * len(rows) // _BATCH)
    batches = torch.multinomial(chances, n_steps * _BATCH, True, generator=generator)
    batches = batches.view(n_steps, _BATCH).to(rows.device)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.5, fused=True)
    for step in trange(n_steps, desc="Training", unit="batch", disable=not verbose):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / n_steps)
        batch = batches[step]
        nn.functional.huber_loss(network(rows[batch]), targets[batch], delta=1.5).backward()
        optimizer.step()
        optimizer.zero_grad()


def check_profiles(profiles: Sequence[Any], sizes: Sequence[int]) -> list[np.ndarray]:
    """Measured B-factors as arrays: for each protein, one finite value per residue."""
    if len(profiles) != len(sizes):
        raise ValueError(
            f"y needs one array of B-factors per protein: X has {len(sizes)} proteins, and y has "
            f"{len(profiles)} entries."
        )
    checked = [np.array(profile, dtype=float) for profile in profiles]
    for index, (profile, size) in enumerate(zip(checked, sizes, strict=True)):
        if profile.shape != (size,):
            raise ValueError(
                f"Protein {index} has {size} residues, but B-factors of shape {profile.shape}."
            )
        if not np.isfinite(profile).all():
            raise ValueError(
                f"The B-factors of protein {index} hold NaN or infinity. Leave it out."
            )
        if np.ptp(profile) == 0:
            raise ValueError(
                f"All B-factors of protein {index} are {profile[0]:g}, as in many NMR and computed "
                "models, so they say nothing of its flexibility. Leave it out."
            )
    return checked


def mean_correlation(predicted: Sequence[Any], observed: Sequence[Any]) -> float:
    """Pearson's correlation within each protein, averaged. A flat profile counts as 0."""
    pairs = zip(predicted, observed, strict=True)
    return float(
        np.mean([np.corrcoef(a, b)[0, 1] if np.ptp(a) * np.ptp(b) else 0 for a, b in pairs])
    )
