"""B-factors of the 364 benchmark proteins: ``python -m benchmarks.proteins_accuracy``.

Every figure is Pearson's correlation within a protein, averaged over the proteins.
"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale

from benchmarks._report import print_header, print_row
from benchmarks.chaotic_accuracy import no_oscillator
from rctorch.datasets import fetch_bfactor364, fetch_structure
from rctorch.estimators import BFactorRegressor, TEPCTransformer
from rctorch.proteins import (
    flexibility_index,
    gnm_fluctuations,
    mean_correlation,
    oscillator_features,
    read_calpha,
)

FOLDS = KFold(5, shuffle=True, random_state=0)
STILL = TEPCTransformer(geometry="spatial", oscillator=no_oscillator)
FEATURES = {
    "TEPC, 18 features": lambda protein: oscillator_features(protein).numpy(),
    "No oscillator, 18": lambda protein: STILL.fit_transform(protein.xyz),
    "Flexibility-rigidity index, 18 kernels": lambda protein: np.transpose(
        [
            flexibility_index(protein, sigma, power)
            for sigma in (2, 3, 5, 8, 13, 20)
            for power in (2, 3, 6)
        ]
    ),
    "Flexibility-rigidity index, 1": lambda protein: flexibility_index(protein)[:, None],
    "Gaussian network model, 7 Å": lambda protein: gnm_fluctuations(protein)[:, None],
}


def standardized(columns):
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-9)


def least_squares(features, b):
    design = np.c_[np.ones(len(b)), features]
    return design @ np.linalg.lstsq(design, b)[0]


def in_sample(features, profiles):
    return [least_squares(*pair) for pair in zip(features, profiles, strict=True)]


def blind(fit_and_predict, n_proteins):
    """Five folds by protein. The last protein, 1CLL, is never trained on."""
    predicted = {}
    for training, testing in FOLDS.split(range(n_proteins - 1)):
        testing = [*testing, n_proteins - 1]
        predicted |= zip(testing, fit_and_predict(training, testing), strict=True)
    return [predicted[index] for index in range(n_proteins)]


def boosted(features, profiles):
    def fit_and_predict(training, testing):
        rows = np.vstack([features[i] for i in training])
        targets = np.concatenate([scale(profiles[i]) for i in training])
        model = HistGradientBoostingRegressor(max_depth=4, random_state=0).fit(rows, targets)
        return [model.predict(features[i]) for i in testing]

    return blind(fit_and_predict, len(profiles))


def regressed(proteins, use_sequence):
    def fit_and_predict(training, testing):
        model = BFactorRegressor(use_sequence=use_sequence).fit([proteins[i] for i in training])
        return model.predict([proteins[i] for i in testing])

    return blind(fit_and_predict, len(proteins))


def main():
    benchmark = fetch_bfactor364()
    names = benchmark.names
    proteins = [read_calpha(path) for path in (*benchmark.paths, fetch_structure("1CLL.pdb"))]
    groups = {f"All {len(names)}": range(len(names))}
    for size, members in benchmark.subsets.items():
        groups[f"{size.title()} ({len(members)})"] = [names.index(name) for name in members]
    groups["1CLL"] = [len(names)]
    profiles = [protein.b for protein in proteins]
    rotated = [np.roll(b, len(b) // 2) for b in profiles]
    features = {name: [standardized(f(p)) for p in proteins] for name, f in FEATURES.items()}

    def report(name, predicted, observed=profiles):
        parts = [[(predicted[i], observed[i]) for i in group] for group in groups.values()]
        print_row(name, *(f"{mean_correlation(*zip(*part, strict=True)):.3f}" for part in parts))

    print_header("Blind", *groups)
    report("`BFactorRegressor`", regressed(proteins, True))
    report("`BFactorRegressor`, coordinates alone", regressed(proteins, False))
    for name, columns in features.items():
        lone = columns[0].shape[1] == 1  # such a model needs no training
        report(name, [column[:, 0] for column in columns] if lone else boosted(columns, profiles))
    for title, targets in [("In-sample", profiles), ("Null", rotated)]:
        print_header(title, *groups)
        for name, columns in features.items():
            report(name, in_sample(columns, targets), targets)


if __name__ == "__main__":
    main()
