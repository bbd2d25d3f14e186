"""Chaotic-oscillator features as a scikit-learn transformer."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import sklearn
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rctorch._backend import like_input
from rctorch._checks import check_choice, check_device, draw_seed
from rctorch.embedding import PRESETS, ChaoticEmbedding, Settings, state_from_format_1
from rctorch.estimators._storage import SavedEstimator
from rctorch.estimators._tepc_input import read_table


@dataclass(eq=False, repr=False, kw_only=True)
class TEPCTransformer(TransformerMixin, SavedEstimator):
    r"""Topology-enabled predictions from chaos: features from oscillators coupled by the data.

    ``fit`` joins the training rows into graphs at several scales, puts a chaotic oscillator on
    each row, integrates the networks and keeps their states. ``transform`` joins each row to the
    training rows in the same way, and lets their kept states drive its own oscillator, which
    does not act back. The features are statistics of that oscillator's x over time.

    So a row's features depend neither on the other rows of a batch nor on the order of the
    training rows, and ``fit_transform`` equals ``fit`` then ``transform``. Duplicate training
    rows count once. No labels are used.

    Node i follows :math:`\dot u_i = F(u_i) + \varepsilon \Gamma \sum_j w_{ij} (u_j - u_i)`.

    Parameters
    ----------
    geometry : {"samples", "spatial"}
        Whether rows are samples (80 features by default) or the points of one structure, such
        as atoms (18 features, unchanged by rotation). Given another structure,
        ``transform`` returns what ``fit_transform`` would; given a few more points among the
        training ones, it returns their response to them.
    metric : {"euclidean", "cosine", "correlation", "precomputed"}
        With "precomputed", X holds distances to the training rows.
    n_components : int or None
        Distances are Euclidean between at most this many half-whitened principal components,
        lifted onto a sphere, and the metric only says how rows are normalised first. None takes
        the metric's distances between the rows as they are. So does a table of up to this many
        columns under ``geometry="spatial"`` or a given ``sigma``, which are in the data's units.
    balance_columns : bool
        If a few columns are so large that they would decide every distance, as when units differ,
        scale them down to the median deviation. Only for Euclidean samples with ``n_components``.
    filtration : {"auto", "neighbors", "radius", "equal_width", None}
        The family of graphs. "auto" is "neighbors" for samples and "radius" for a structure.
        "equal_width" is the paper's (Eq. 10, 11) and None is one graph; both hold all pairs.
    scales : sequence, int or "auto"
        Neighbour counts (3, 6, 12, 24); radii in median nearest-neighbour distances
        (1.3, 2.6, 5.2); or the number of equal-width levels (5), the last of which is empty.
    kernel : {"auto", "cutoff", "exponential", "power"}
        The weight of an edge (Eq. 1 to 3). "auto" falls to zero at the edge of each
        neighbourhood, or is "exponential" where all pairs are held.
    sigma : float or "auto"
        The kernel's length. "auto" is the median distance of the pairs that are looked at.
    exponent : float or "auto"
        κ of the exponential kernel (1), or υ of the power law (2).
    edges : {"weighted", "binary"}
    normalize : bool
        Divide each row of weights by its sum.
    oscillator : {"lorenz", "lorenz60", "rossler", "chen"}, Oscillator or callable
    constants, coupling, coupling_matrix, method, dt, substeps
        As in ``rctorch.OscillatorNetwork``.
    start : {"data", "perturbative", "random"}
        "data" moves x by one of the row's coordinates or, in a structure, all by its degrees.
        "perturbative" runs the network once per row, with that row at one and the rest at zero.
        "random" draws each variable from [0, 1), by the seed and a hash of the row.
    n_replicas : int or "auto"
        Differently started copies of each network: 10, or one per scale in a structure.
    n_steps : int or "auto"
        Steps of ``dt``. Far beyond the oscillator's own (20 for Lorenz), chaos amplifies rounding.
    statistics : sequence of {"mean", "std", "var", "min", "max", "median"}
    center : bool
        Subtract each feature's mean over the training network, as ``SVC``'s defaults need.
    output : {"features", "trajectories"}
        "trajectories" gives x itself, ``(n, n_steps + 1, scales x replicas)``.
    neighbors : transformer, optional
        An approximate search that follows ``KNeighborsTransformer``, such as pynndescent's.
        A copy is used, with its ``n_neighbors`` set to what the scales need. It cannot be saved:
        set ``neighbors=None`` after ``fit``, and the saved model searches exactly.
    device : str
    random_state : int, generator or None
    verbose : bool

    Attributes
    ----------
    embedding_ : rctorch.embedding.ChaoticEmbedding
        The fitted module. Its ``settings`` have "auto" filled in.

    See Also
    --------
    TEPCClassifier : Classifies rows from few or many labels.

    References
    ----------
    *Machine learning predictions from unpredictable chaos*, with its authors' scripts at
    https://github.com/kelu0124/TEPC. Equation numbers are that paper's.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data
    >>> TEPCTransformer().fit(X[:1000]).transform(X[1000:]).shape
    (797, 80)
    """

    geometry: str = Settings.geometry
    metric: str = Settings.metric
    n_components: int | None = Settings.n_components
    balance_columns: bool = Settings.balance_columns
    filtration: str | None = Settings.filtration
    scales: Any = Settings.scales
    kernel: str = Settings.kernel
    sigma: float | str = Settings.sigma
    exponent: float | str = Settings.exponent
    edges: str = Settings.edges
    normalize: bool = Settings.normalize
    oscillator: Any = Settings.oscillator
    constants: Any = Settings.constants
    coupling: float | str = Settings.coupling
    coupling_matrix: Any = Settings.coupling_matrix
    start: str = Settings.start
    n_replicas: int | str = Settings.n_replicas
    method: str = Settings.method
    dt: float | str = Settings.dt
    n_steps: int | str = Settings.n_steps
    substeps: int | str = Settings.substeps
    statistics: Any = Settings.statistics
    center: bool = Settings.center
    output: str = Settings.output
    neighbors: Any = None
    device: str | torch.device = "cpu"
    random_state: Any = 0
    verbose: bool = False

    _saved: ClassVar = {"embedding": "embedding_"}

    @classmethod
    def from_preset(cls, name: str, **changes: Any) -> "TEPCTransformer":
        """The paper's settings for "eeg", "proteins", "cells" or "images", with any ``changes``.

        "cells" expects log counts, and "images" a 3-D UMAP embedding.

        Parameters
        ----------
        name : str
        **changes
            Parameters to set differently.

        Returns
        -------
        TEPCTransformer
        """
        check_choice("The preset", name, PRESETS)
        return cls(**PRESETS[name] | changes)

    def fit(self, X: Any, y: Any = None) -> "TEPCTransformer":
        """Integrate the networks of the rows of X.

        Parameters
        ----------
        X : table of shape (n, columns)
            Or images of shape (n, height, width), which are flattened, or an AnnData, whose ``X``
            is used.
        y : ignored

        Returns
        -------
        TEPCTransformer
        """
        with self._keeping_old_fit():
            self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """``fit`` then ``transform``, with one neighbour search."""
        with self._keeping_old_fit():
            rows, transform_training_rows = self._fit(X)
            self._check_output()
            return _convert(transform_training_rows(), rows, X)

    def transform(self, X: Any) -> Any:
        """The features of each row, in float32 if X is, and as a tensor if X is one.

        Parameters
        ----------
        X : table of shape (n, columns)

        Returns
        -------
        array of shape (n, features), or (n, n_steps + 1, channels) for trajectories
        """
        rows = self._read(X)
        self._check_output()
        return _convert(self.embedding_.transform(rows, self.verbose), rows, X)

    def graphs(self, X: Any) -> list[scipy.sparse.csr_array]:
        """The weights from the rows of X to the training rows, one sparse matrix per scale.

        Parameters
        ----------
        X : table of shape (n, columns)

        Returns
        -------
        list of scipy.sparse.csr_array of shape (n, training rows)
        """
        rows = self._read(X)
        return self.embedding_.graphs(rows)

    def connectivities(self, X: Any) -> scipy.sparse.csr_matrix:
        """A symmetric graph of the training rows X, ``(n, n)``, for Leiden or Louvain clustering.

        Cluster this, and not the features. They are smoothed over neighbours, which draws each
        group out into a thin sheet, and modularity cuts such a sheet into pieces.

        Parameters
        ----------
        X : table of shape (n, columns)
            The rows that were given to ``fit``, in the same order.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n, n)
        """
        rows = self._read(X)
        return scipy.sparse.csr_matrix(self.embedding_.connectivities(rows))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names such as ``scale0_replica3_mean``; for trajectories, those of the channels."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them
        return np.array(self.embedding_.feature_names(), dtype=object)

    def resolved_settings(self) -> Settings:
        """The checked settings, with every "auto" that needs no data filled in."""
        given = {field.name: getattr(self, field.name) for field in fields(Settings)}
        return Settings(**given).resolve()

    def _read(self, X: Any) -> Any:
        check_is_fitted(self)
        return read_table(self, X, self.embedding_.settings.metric, reset=False)

    def _fit(self, X: Any) -> tuple[Any, Any]:
        settings = self.resolved_settings()
        embedding = ChaoticEmbedding(
            settings, draw_seed(self.random_state), check_device(self.device)
        )
        self._check_neighbors(embedding.settings)
        rows = read_table(self, X, settings.metric, reset=True)
        transform_training_rows = embedding.fit(rows, self.neighbors, self.verbose)
        self.embedding_ = embedding
        return rows, transform_training_rows

    def _check_neighbors(self, settings: Settings) -> None:
        if self.neighbors is None:
            return
        if settings.filtration != "neighbors":
            raise ValueError(f"neighbors has no use with filtration={settings.filtration!r}.")
        if not all(hasattr(self.neighbors, name) for name in ("n_neighbors", "fit_transform")):
            raise ValueError(
                "neighbors must be None or a transformer like KNeighborsTransformer; got "
                f"{self.neighbors!r}. The neighbour counts are set by scales."
            )

    def _check_output(self) -> None:
        default = sklearn.get_config()["transform_output"]
        container = getattr(self, "_sklearn_output_config", {}).get("transform", default)
        if self.embedding_.settings.output == "trajectories" and container != "default":
            raise ValueError(
                f"output='trajectories' has three axes, which a {container} table cannot hold. "
                "Call set_output(transform='default') on this step."
            )

    @classmethod
    def _migrate(cls, version: int, settings: dict[str, Any], state: dict[str, Any] | None) -> None:
        if version == 1 and state is not None:
            state["embedding"] = state_from_format_1(state["embedding"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        precomputed = self.metric == "precomputed"
        tags.input_tags.sparse = tags.input_tags.three_d_array = not precomputed
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _convert(result: torch.Tensor, rows: Any, X: Any) -> Any:
    return like_input(result.float() if rows.dtype == np.float32 else result.double(), X)
