"""Protein flexibility from structure, as a scikit-learn regressor over lists of proteins."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

import rctorch.proteins
from rctorch._backend import like_input, to_host
from rctorch._checks import check_choice, check_device, check_number, draw_seed
from rctorch._networks import FlexibilityNetwork, fit_flexibility
from rctorch.estimators._storage import SavedEstimator, load
from rctorch.proteins import (
    CAlphas,
    as_structures,
    mean_correlation,
    observed_profiles,
    residue_descriptors,
)

PRETRAINED = Path(rctorch.proteins.__file__).with_name("bfactor364.npz")


@dataclass(eq=False, repr=False, kw_only=True)
class BFactorRegressor(RegressorMixin, SavedEstimator):
    r"""Predict which residues of a protein are flexible, from its structure alone.

    ``BFactorRegressor.pretrained()`` is ready to use, and ``fit`` trains on proteins of your own.
    X is a list with one entry per protein: the path of a PDB or mmCIF file, what ``read_calpha``
    returns, or C-alpha coordinates in Å, ``(n, 3)``. y and the predictions are lists with one
    array per protein.

    Each residue is described by the 18 features of ``TEPCTransformer(geometry="spatial")`` and by
    how deeply it is buried. A small neural network :math:`f` maps these descriptors :math:`d_i`
    to the B-factor, standardised within the protein, and the prediction is

    .. math:: \hat B_i = \mathrm{level} + \mathrm{spread} \cdot f(d_i).

    So it is the shape of a profile that is predicted. Level and spread depend on the crystal, and
    are those of a typical training protein.

    Parameters
    ----------
    use_sequence : bool or "auto"
        Also use the position in the chain and the types of residue, which bare coordinates lack.
        "auto" uses them if every training protein has them.
    n_units : int
        The width of the two hidden layers.
    n_epochs : int
        Passes over the residues. A small training set gets more, up to 60 batches.
    device : str
        "cpu", or a CUDA card.
    random_state : int, generator or None
        Seeds the first weights and the batches.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    uses_sequence_ : bool
        What ``use_sequence`` came to.
    level_, spread_ : float
        The medians, over the training proteins, of the B-factors' mean and deviation.
    network_ : torch.nn.Module
        The network :math:`f`.

    Examples
    --------
    >>> from rctorch.proteins import flexibility_index
    >>> turns = 1.75 * np.arange(30)
    >>> helix = np.c_[2.3 * np.cos(turns), 2.3 * np.sin(turns), 0.86 * turns]
    >>> model = BFactorRegressor().fit([helix], [flexibility_index(helix)])
    >>> (profile,) = model.predict([helix[:20]])
    >>> bool(profile[0] > profile[10])  # the ends are the most flexible
    True
    """

    use_sequence: bool | str = "auto"
    n_units: int = 64
    n_epochs: int = 4
    device: str | torch.device = "cpu"
    random_state: Any = 0
    verbose: bool = False

    _saved: ClassVar = {key: f"{key}_" for key in ("uses_sequence", "level", "spread", "network")}

    @classmethod
    def pretrained(cls, device: str | torch.device = "cpu") -> "BFactorRegressor":
        """The model that ships with the library, trained on 364 crystal structures.

        It needs no network. It uses the sequence, so give it files or what ``read_calpha``
        returns. ``python -m benchmarks.train_pretrained`` makes its weights.

        Parameters
        ----------
        device : str
            "cpu", or a CUDA card.

        Returns
        -------
        BFactorRegressor
            A fitted model, whose predictions are in Å².

        References
        ----------
        The training set is that of Opron, Xia and Wei, Journal of Chemical Physics 140, 234105
        (2014): entries of the Protein Data Bank, in the copy of Feng, Zhao and Wei (2025).

        Examples
        --------
        >>> model = BFactorRegressor.pretrained()
        >>> profile = model.predict("1CLL.pdb")  # doctest: +SKIP
        """
        return load(PRETRAINED, device)

    def fit(self, X: Any, y: Any = None) -> "BFactorRegressor":
        """Train on measured B-factors.

        Parameters
        ----------
        X : list
            The proteins.
        y : list of arrays, optional
            The B-factors of each. The default is those in the files. A predicted model's
            confidence (pLDDT), which stands in the same column, is refused.

        Returns
        -------
        BFactorRegressor
            This model.
        """
        check_choice("use_sequence", self.use_sequence, ["auto", True, False])
        check_number("n_units", self.n_units, 1, 4096, integer=True)
        check_number("n_epochs", self.n_epochs, 1, 1000, integer=True)
        device = check_device(self.device)
        generator = torch.Generator().manual_seed(draw_seed(self.random_state))
        proteins = as_structures(X)
        profiles = observed_profiles(proteins, y)
        with self._keeping_old_fit():
            automatic = self.use_sequence == "auto"
            self.uses_sequence_ = _are_read(proteins) if automatic else bool(self.use_sequence)
            descriptors = list(self._describe(proteins, device))
            network = FlexibilityNetwork.seeded(
                generator, n_descriptors=descriptors[0].shape[1], n_units=int(self.n_units)
            ).to(device)
            fit_flexibility(network, descriptors, profiles, generator, self.n_epochs, self.verbose)
            self.network_ = network
            self.level_ = float(np.median([profile.mean() for profile in profiles]))
            self.spread_ = float(np.median([profile.std() for profile in profiles]))
        return self

    @torch.no_grad()
    def predict(self, X: Any) -> Any:
        """The B-factor of each residue, in the units of the training set.

        Parameters
        ----------
        X : list, path-like or CAlphas
            Several proteins, or one.

        Returns
        -------
        list of arrays, or one array
            A profile of shape ``(n,)`` for each protein; a tensor for one that is a tensor.
        """
        check_is_fitted(self)
        if _is_one_protein(X):
            return self.predict([X])[0]
        proteins = as_structures(X)
        described = self._describe(proteins, next(self.network_.parameters()).device)
        return [
            like_input(self.level_ + self.spread_ * self.network_(rows).double(), protein)
            for rows, protein in zip(described, proteins, strict=True)
        ]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean, over the proteins, of Pearson's correlation with the measured B-factors.

        Parameters
        ----------
        X : list, path-like or CAlphas
            Several proteins, or one.
        y : list of arrays or one array, optional
            The measured B-factors. The default is those in the files.

        Returns
        -------
        float
            From -1 to 1.
        """
        if _is_one_protein(X):
            return self.score([X], None if y is None else [y])
        proteins = as_structures(X)
        observed = observed_profiles(proteins, y)
        return mean_correlation([to_host(b) for b in self.predict(proteins)], observed)

    def _describe(self, proteins: list[Any], device: torch.device) -> Iterator[torch.Tensor]:
        if self.uses_sequence_ and not _are_read(proteins):
            raise ValueError(
                "This model uses the sequence, which bare coordinates lack. Pass paths or what "
                "read_calpha returns, or fit with use_sequence=False."
            )
        bar = tqdm(proteins, desc="Describing", unit="protein", disable=not self.verbose)
        for index, protein in enumerate(bar):
            try:
                yield residue_descriptors(protein, self.uses_sequence_, device)
            except ValueError as error:
                raise ValueError(f"Protein {index}: {error}") from error

    @classmethod
    def _migrate(cls, version: int, settings: dict[str, Any], state: dict[str, Any] | None) -> None:
        if version == 1 and state:
            weights = {f"layers.{name}": weight for name, weight in state["weights"].items()}
            state["network"] = FlexibilityNetwork.state_around(state["design"], weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.target_tags.required = False
        return tags


def _is_one_protein(X: Any) -> bool:
    return isinstance(X, CAlphas | str | os.PathLike)


def _are_read(proteins: list[Any]) -> bool:
    return all(isinstance(protein, CAlphas) for protein in proteins)
