"""What the classifiers share."""

from typing import Any

from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from rctorch._backend import like_input, to_host
from rctorch.estimators._storage import SavedEstimator


class Classifier(ClassifierMixin, SavedEstimator):
    """A subclass gives ``classes_`` and ``predict_proba``."""

    def predict(self, X: Any) -> Any:
        """The most probable class of each row; a tensor if X is one and the labels are numbers."""
        best = to_host(self.predict_proba(X)).argmax(axis=1)
        labels = self.classes_[best]
        return like_input(labels, X) if labels.dtype.kind in "biuf" else labels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
