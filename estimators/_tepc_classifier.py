"""Classification from few or many labels, on the graphs and oscillators of chaotic learning."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from rctorch._backend import like_input, to_host
from rctorch._checks import check_choice, check_device, check_number, draw_seed
from rctorch.embedding import LabelledNetwork, Settings
from rctorch.estimators._classifier import Classifier
from rctorch.estimators._tepc_input import as_labels, labelled_rows, read_labels, read_table
from rctorch.oscillators import get_oscillator

_N_REPLICAS = 32


@dataclass(eq=False, repr=False, kw_only=True)
class TEPCClassifier(Classifier):
    r"""A classifier in which the labelled rows drive a network of all rows.

    It takes any number of labels, from one per class to all, and ``-1`` marks a row without one.
    The rows are joined into neighbour graphs in two geometries: whitened principal components,
    and principal components of the columns' ranks. In each, the labelled rows push the network
    towards their classes until it rests at the solution of

    .. math:: (1 + a) D u - W u = b,

    with weights :math:`W`, degrees :math:`D`, a small leak :math:`a` and the labels in :math:`b`.
    The displacements :math:`u` then guide a Gaussian mixture on the features of chaotic
    oscillators that both graphs couple. From five labels per class on average, neighbours' votes,
    ridge regressions and a forest join in, and all are weighted by how well they predict
    held-out labels. The order of the rows has no effect. Duplicate rows share one node, and a
    new row that equals them is predicted mainly from their own labels.

    Parameters
    ----------
    metric : {"euclidean", "cosine", "correlation"}
        How rows are normalised for the first geometry.
    n_components : int
        The most principal components in each geometry.
    n_neighbors : int
        Neighbours of a row in each graph. On the CPU, ``fit`` searches approximately among over
        8,192 rows.
    oscillator, coupling
        As in ``TEPCTransformer``.
    n_steps : int or "auto"
        "auto" is a quarter of the oscillator's own number: 5 for Lorenz.
    device : str
        The forest always grows on the CPU.
    random_state : int, generator or None
        Seeds the forest.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transduction_ : ndarray of shape (n,)
        The class of each training row: its label if it has one.
    label_distributions_ : ndarray of shape (n, n_classes)
        The probabilities behind ``transduction_``.
    network_ : rctorch.embedding.LabelledNetwork
        The fitted module. ``network_.blend()`` names the weight of each source of evidence.

    References
    ----------
    J. Calder, B. Cook, M. Thorpe and D. Slepčev, "Poisson learning: graph based semi-supervised
    learning at very low label rates", ICML (2020), for the driven network.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> known = np.where(np.arange(len(y)) < 30, y, -1)  # three labels of each digit
    >>> model = TEPCClassifier().fit(X, known)
    >>> bool(np.mean(model.transduction_ == y) > 0.85)
    True
    """

    metric: str = "euclidean"
    n_components: int = 30
    n_neighbors: int = 8
    oscillator: Any = "lorenz"
    coupling: float | str = "auto"
    n_steps: int | str = "auto"
    device: str | torch.device = "cpu"
    random_state: Any = 0

    _saved: ClassVar = {
        "classes": "classes_",
        "network": "network_",
        "distributions": "label_distributions_",
    }

    def resolved_settings(self) -> Settings:
        """The checked settings of the graphs and oscillators, with "auto" filled in."""
        check_choice("metric", self.metric, ["euclidean", "cosine", "correlation"])
        check_number("n_components", self.n_components, 1, integer=True)
        check_number("n_neighbors", self.n_neighbors, 1, integer=True)
        quarter = max(1, get_oscillator(self.oscillator).n_steps // 4)
        return Settings(
            metric=self.metric,
            n_components=self.n_components,
            scales=(self.n_neighbors,),
            oscillator=self.oscillator,
            coupling=self.coupling,
            n_steps=quarter if self.n_steps == "auto" else self.n_steps,
            n_replicas=_N_REPLICAS,
        ).resolve()

    def fit(self, X: Any, y: Any) -> "TEPCClassifier":
        """Learn from all rows of X, and from the labels that some of them have.

        Parameters
        ----------
        X : table of shape (n, columns), images of shape (n, height, width), or AnnData
        y : array of shape (n,)
            Numbers or text. ``-1``, ``"-1"``, None and NaN mean no label, but if y holds only
            -1 and 1, those are two classes.

        Returns
        -------
        TEPCClassifier
        """
        settings, device = self.resolved_settings(), check_device(self.device)
        with self._keeping_old_fit():
            rows = read_table(self, X, self.metric, reset=True)
            self.classes_, classes = read_labels(y)
            check_consistent_length(rows, classes)
            self.network_ = LabelledNetwork()
            found = self.network_.fit(rows, classes, settings, draw_seed(self.random_state), device)
            self.label_distributions_ = to_host(found)
            # Duplicates share one node, but each keeps its own label.
            self.label_distributions_[classes >= 0] = 0
            self.label_distributions_[classes >= 0, classes[classes >= 0]] = 1
        return self

    @property
    def transduction_(self) -> np.ndarray:
        return self.classes_[self.label_distributions_.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Any:
        """The probability of each of ``classes_``, ``(n, n_classes)``; a tensor if X is one."""
        check_is_fitted(self)
        return like_input(self.network_(read_table(self, X, "euclidean", reset=False)), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled rows that are classified correctly."""
        predicted, y = to_host(self.predict(X)), column_or_1d(as_labels(y))
        check_consistent_length(predicted, y)
        known = labelled_rows(y, self.classes_)
        if not known.any():
            raise ValueError("y holds no label, so there is nothing to score.")
        weights = None if sample_weight is None else np.asarray(to_host(sample_weight))[known]
        return float(np.average(predicted[known] == y[known], weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
