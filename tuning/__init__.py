"""Optuna search over the estimators."""
