"""Transforms for data set pipelines."""

from ..features.prepare import PrepareGraph
from .ndls import NDLSFeatures, NDLSLabels
from .neighborhood import NeighborhoodFeatures

__all__ = ['NDLSFeatures', 'NDLSLabels', 'NeighborhoodFeatures', 'PrepareGraph']
