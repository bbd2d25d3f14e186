"""An RNN or LSTM over oscillator trajectories, as a scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rctorch._backend import like_input, to_host
from rctorch._checks import check_choice, check_device, check_number, draw_seed
from rctorch._networks import CELLS, RecurrentClassifier, fit_classifier
from rctorch.estimators._classifier import Classifier


@dataclass(eq=False, repr=False, kw_only=True)
class TrajectoryClassifier(Classifier):
    r"""Classify sequences, such as those of ``TEPCTransformer(output="trajectories")``.

    A recurrent network reads a sequence :math:`x_1, \dots, x_T` step by step, and updates a hidden
    state :math:`h_t = \mathrm{cell}(h_{t-1}, x_t)`. The probabilities of the classes are

    .. math:: p = \mathrm{softmax}\Big(b + \sum_t W_t h_t\Big).

    Training minimises the cross-entropy. Some rows of each class are held out, and the weights
    that predict those best are kept.

    Parameters
    ----------
    cell : {"lstm", "rnn"}
        A long short-term memory, or a plain tanh network.
    n_units : int
        The size of the hidden state.
    learning_rate : float
        That of the AdamW optimiser.
    batch_size : int
        The rows in one step of training.
    max_epochs : int
        The most passes over the training rows.
    patience : int
        Training stops after this many passes bring no better loss on the held-out rows.
    validation_fraction : float
        The share of rows that is held out.
    device : str
        "cpu", or a CUDA card.
    random_state : int, generator or None
        Seeds the first weights, the held-out rows and the batches.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    network_ : torch.nn.Module
        It maps sequences to logits.
    validation_losses_ : list of float
        The cross-entropy on the held-out rows after each pass.

    References
    ----------
    Hochreiter and Schmidhuber, Neural Computation 9, 1735 (1997).

    Examples
    --------
    >>> X = np.outer(np.linspace(-1, 1, 40), range(5))
    >>> y = np.repeat(["falling", "rising"], 20)
    >>> TrajectoryClassifier(max_epochs=20).fit(X, y).predict([[0, 1, 2, 3, 4]]).tolist()
    ['rising']
    """

    cell: str = "lstm"
    n_units: int = 64
    learning_rate: float = 3e-3
    batch_size: int = 32
    max_epochs: int = 200
    patience: int = 15
    validation_fraction: float = 0.15
    device: str | torch.device = "cpu"
    random_state: Any = 0
    verbose: bool = False

    _saved: ClassVar = {key: f"{key}_" for key in ("classes", "network", "validation_losses")}

    def fit(self, X: Any, y: Any) -> "TrajectoryClassifier":
        """Train the network.

        Parameters
        ----------
        X : array of shape (n, steps, channels) or (n, steps)
            The sequences.
        y : array of shape (n,)
            Their labels.

        Returns
        -------
        TrajectoryClassifier
            This classifier.
        """
        check_choice("cell", self.cell, CELLS)
        check_number("n_units", self.n_units, 1, 4096, integer=True)
        for name in ("batch_size", "max_epochs", "patience"):
            check_number(name, getattr(self, name), 1, integer=True)
        check_number("learning_rate", self.learning_rate, 0, above=True)
        check_number("validation_fraction", self.validation_fraction, 0, 0.9, above=True)
        device = check_device(self.device)
        generator = torch.Generator().manual_seed(draw_seed(self.random_state))
        with self._keeping_old_fit():
            X, y = validate_data(self, to_host(X), to_host(y), allow_nd=True, dtype=np.float64)
            check_classification_targets(y)
            self.classes_, classes = np.unique(y, return_inverse=True)
            if len(self.classes_) < 2:
                raise ValueError("y holds only 1 class, so there is nothing to tell apart.")
            sequences = _as_sequences(X, device)
            network = RecurrentClassifier.seeded(
                generator,
                shape=tuple(sequences.shape[1:]),
                n_classes=len(self.classes_),
                kind=self.cell,
                n_units=int(self.n_units),
            ).to(device)
            self.validation_losses_ = fit_classifier(
                network,
                sequences,
                torch.from_numpy(classes),
                generator,
                validation_fraction=self.validation_fraction,
                batch_size=int(self.batch_size),
                learning_rate=self.learning_rate,
                n_rounds=self.max_epochs,
                patience=self.patience,
                verbose=self.verbose,
            )
            self.network_ = network.double()  # so that rounding does not depend on the batch
        return self

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class.

        Parameters
        ----------
        X : array of shape (n, steps, channels) or (n, steps)
            The sequences.

        Returns
        -------
        array of shape (n, n_classes)
            In the order of ``classes_``; a tensor if X is one.
        """
        check_is_fitted(self)
        rows = validate_data(self, to_host(X), reset=False, allow_nd=True, dtype=np.float64)
        sequences = _as_sequences(rows, self.network_.mean.device)
        if sequences.shape[1:] != self.network_.mean.shape:
            raise ValueError(
                f"X has (steps, channels) = {tuple(sequences.shape[1:])}, but the classifier was "
                f"fitted on {tuple(self.network_.mean.shape)}."
            )
        return like_input(self.network_.logits(sequences).softmax(dim=1), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classified correctly.

        Parameters
        ----------
        X : array of shape (n, steps, channels) or (n, steps)
            The sequences.
        y : array of shape (n,)
            Their labels.
        sample_weight : array of shape (n,), optional
            The weight of each row.

        Returns
        -------
        float
            From 0 to 1.
        """
        return super().score(to_host(X), to_host(y), to_host(sample_weight))

    @classmethod
    def _migrate(cls, version: int, settings: dict[str, Any], state: dict[str, Any] | None) -> None:
        if version == 1 and state:
            state["network"] = RecurrentClassifier.state_around(state["design"], state["weights"])


def _as_sequences(X: np.ndarray, device: torch.device) -> torch.Tensor:
    if X.ndim > 3 or 0 in X.shape:
        raise ValueError(f"X must be (n, steps, channels) or (n, steps); got shape {X.shape}.")
    return torch.from_numpy(np.array(np.atleast_3d(X), order="C")).to(device)
