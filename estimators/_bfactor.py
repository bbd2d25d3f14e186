"""Protein flexibility from structure, as a scikit-learn regressor over lists of proteins."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from rctorch._backend import to_host
from rctorch._checks import check_choice, check_device, check_number
from rctorch._networks import FlexibilityNetwork, fit_flexibility
from rctorch.estimators._conversion import draw_seed, like_input
from rctorch.estimators._fitting import keeping_old_fit
from rctorch.estimators._storage import SavedEstimator
from rctorch.proteins import (
    CAlphas,
    as_structures,
    mean_correlation,
    observed_profiles,
    residue_descriptors,
)


class BFactorRegressor(RegressorMixin, SavedEstimator):
    """Learn B-factor profiles on some proteins, and predict those of others.

    X is a list with one entry per protein: what ``read_calpha`` returns, or C-alpha coordinates
    in Å, ``(n, 3)``. y and the predictions are lists with one array per protein.

    Each residue is described by the 18 features of ``TEPCTransformer(geometry="spatial")`` and by
    its burial, and a small neural network maps these to its B-factor, standardised within the
    protein. So the shape of a profile is predicted. Its level and spread depend on the crystal,
    and are those of a typical training protein.

    Parameters
    ----------
    use_sequence : bool or "auto"
        Also use chain position, residue type and sequence neighbours, which need the results of
        ``read_calpha``. "auto" uses them if every training protein has them.
    n_units : int
        The width of the two hidden layers.
    n_epochs : int
        Passes over the residues. A small training set gets more, up to 60 batches.
    device : str
    random_state : int, generator or None
    verbose : bool

    Attributes
    ----------
    uses_sequence_ : bool
    level_, spread_ : float
        The medians, over the training proteins, of the B-factors' mean and deviation.
    network_ : torch.nn.Module
    """

    def __init__(
        self,
        *,
        use_sequence: bool | str = "auto",
        n_units: int = 64,
        n_epochs: int = 4,
        device: str | torch.device = "cpu",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.use_sequence = use_sequence
        self.n_units = n_units
        self.n_epochs = n_epochs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> "BFactorRegressor":
        """Train on the proteins X. Without y, the B-factors that ``read_calpha`` found are used."""
        check_choice("use_sequence", self.use_sequence, ["auto", True, False])
        check_number("n_units", self.n_units, 1, 4096, integer=True)
        check_number("n_epochs", self.n_epochs, 1, 1000, integer=True)
        device = check_device(self.device)
        generator = torch.Generator().manual_seed(draw_seed(self.random_state))
        proteins = as_structures(X)
        profiles = observed_profiles(proteins, y)
        with keeping_old_fit(self):
            automatic = self.use_sequence == "auto"
            self.uses_sequence_ = _are_read(proteins) if automatic else bool(self.use_sequence)
            descriptors = list(self._describe(proteins, device))
            network = FlexibilityNetwork.seeded(
                generator, n_descriptors=descriptors[0].shape[1], n_units=int(self.n_units)
            ).to(device)
            fit_flexibility(
                network,
                descriptors,
                profiles,
                generator,
                n_epochs=self.n_epochs,
                verbose=self.verbose,
            )
            self.network_ = network
            self.level_ = float(np.median([profile.mean() for profile in profiles]))
            self.spread_ = float(np.median([profile.std() for profile in profiles]))
        return self

    @torch.no_grad()
    def predict(self, X: Any) -> list[Any]:
        """The B-factors of each protein, in the units of y; tensors for proteins that are."""
        check_is_fitted(self)
        proteins = as_structures(X)
        described = self._describe(proteins, next(self.network_.parameters()).device)
        return [
            like_input(self.level_ + self.spread_ * self.network_(rows).double(), protein)
            for rows, protein in zip(described, proteins, strict=True)
        ]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean, over the proteins, of Pearson's correlation with the measured B-factors."""
        proteins = as_structures(X)
        observed = observed_profiles(proteins, y)
        return mean_correlation([to_host(b) for b in self.predict(proteins)], observed)

    def _describe(self, proteins: list[Any], device: torch.device) -> Iterator[torch.Tensor]:
        if self.uses_sequence_ and not _are_read(proteins):
            raise ValueError(
                "This model uses the sequence, which bare coordinates lack. Pass what read_calpha "
                "returns, or fit with use_sequence=False."
            )
        bar = tqdm(proteins, desc="Describing", unit="protein", disable=not self.verbose)
        for index, protein in enumerate(bar):
            try:
                yield residue_descriptors(protein, self.uses_sequence_, device)
            except ValueError as error:
                raise ValueError(f"Protein {index}: {error}") from error

    def _fitted_state(self) -> dict[str, Any]:
        return {
            "uses_sequence": self.uses_sequence_,
            "level": self.level_,
            "spread": self.spread_,
            "network": dict(self.network_.state_dict()),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.uses_sequence_ = state["uses_sequence"]
        self.level_, self.spread_ = state["level"], state["spread"]
        self.network_ = FlexibilityNetwork.from_state_dict(state["network"]).to(self.device)

    @classmethod
    def _migrate(cls, version: int, settings: dict[str, Any], state: dict[str, Any] | None) -> None:
        if version == 1 and state:
            weights = {f"layers.{name}": weight for name, weight in state["weights"].items()}
            state["network"] = FlexibilityNetwork.state_around(state["design"], weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.target_tags.required = False
        return tags


def _are_read(proteins: list[Any]) -> bool:
    return all(isinstance(protein, CAlphas) for protein in proteins)
