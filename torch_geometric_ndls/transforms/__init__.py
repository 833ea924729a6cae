"""Transforms for data set pipelines."""

from .ndls import NDLSFeatures, NDLSLabels

__all__ = ['NDLSFeatures', 'NDLSLabels']
