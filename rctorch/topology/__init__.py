"""Persistent Laplacians of Vietoris-Rips filtrations."""

from rctorch.topology._rips import RipsFiltration

__all__ = ["RipsFiltration"]
