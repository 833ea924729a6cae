"""Transforms for data set pipelines."""

from ..features.prepare import PrepareGraph
from .ndls import NDLSFeatures, NDLSLabels

__all__ = ['NDLSFeatures', 'NDLSLabels', 'PrepareGraph']
