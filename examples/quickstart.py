"""Both estimators, on data that needs no download. Saves two figures in the current folder."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import ConfusionMatrixDisplay, balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from rctorch import kinetics, plots, systems
from rctorch.estimators import NoiseTransitionRC, TEPCTransformer


def learn_a_double_well(n_steps: int = 10_000, n_paths: int = 100) -> None:
    dt, states = systems.double_well.dt, systems.double_well.stable_states
    recording = systems.double_well(n_steps, random_state=0)[0]
    model = NoiseTransitionRC(dt=dt, random_state=0).fit(recording)
    paths = {
        "true": systems.double_well(n_steps, n_paths, random_state=1),
        "generated": model.sample(n_steps, n_paths),
    }
    counted = {name: kinetics.measure(some, states, dt) for name, some in paths.items()}
    print(f"Double well, learned from one recording of {n_steps:,} steps")
    for name, found in counted.items():
        print(f"  {name} transitions per path: {found.n_transitions / n_paths:.1f}")

    layout = [["true", "counts"], ["generated", "counts"]]
    figure, axes = plt.subplot_mosaic(
        layout, figsize=(10, 3.6), width_ratios=[2, 1], layout="constrained"
    )
    for name, some in paths.items():
        plots.trace(some[0], states, dt, ax=axes[name]).set(ylabel=name)
    axes["true"].set(xlabel="")
    plots.count_histogram(counted, n_steps * dt, ax=axes["counts"])
    figure.savefig("transitions.png")


def classify_digits() -> None:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    pipeline = make_pipeline(TEPCTransformer(), RandomForestClassifier(random_state=0))
    predicted = pipeline.fit(X_train, y_train).predict(X_test)
    score = balanced_accuracy_score(y_test, predicted)
    print(f"Digits: balanced accuracy {score:.1%} on {len(y_test)} unseen images")

    display = ConfusionMatrixDisplay.from_predictions(y_test, predicted, cmap="Blues")
    display.ax_.set_title(f"Unseen digits: {score:.1%}")
    display.figure_.savefig("digits.png")


if __name__ == "__main__":
    learn_a_double_well()
    classify_digits()
    print("Saved transitions.png and digits.png")
