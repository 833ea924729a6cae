"""Transforms for data set pipelines."""

from .ndls import NDLSFeatures, NDLSLabels
from .prepare_graph import PrepareGraph

__all__ = ['NDLSFeatures', 'NDLSLabels', 'PrepareGraph']
