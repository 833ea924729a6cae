"""Transforms for data set pipelines."""

from ..features.encoder.prepare import PrepareGraph
from .ndls import NDLSFeatures, NDLSLabels
from .neighborhood import NeighborhoodFeatures

__all__ = ['NDLSFeatures', 'NDLSLabels', 'NeighborhoodFeatures', 'PrepareGraph']
