"""Make the weights of ``BFactorRegressor.pretrained()``: ``python -m benchmarks.train_pretrained``.

They come from the default settings and all 364 proteins of the B-factor benchmark. Run this again
whenever the descriptors of a residue change.
"""

from sklearn.model_selection import KFold, cross_val_score

from rctorch.datasets import fetch_bfactor364
from rctorch.estimators import BFactorRegressor
from rctorch.estimators._bfactor import PRETRAINED


def main():
    benchmark = fetch_bfactor364()
    folds = KFold(5, shuffle=True, random_state=0)
    blind = cross_val_score(BFactorRegressor(), benchmark.paths, cv=folds).mean()
    BFactorRegressor().fit(benchmark.paths).save(PRETRAINED)
    print(f"Wrote {PRETRAINED.stat().st_size:,} bytes to {PRETRAINED}.")
    print(f"Mean correlation on held-out proteins: {blind:.3f}. Training set: {benchmark.credit}.")


if __name__ == "__main__":
    main()
