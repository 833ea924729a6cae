"""Subgraph sampling, and the masking of sampled batches."""

from .batch import MaskedBatch
from .budget import BudgetSampler
from .masking import MaskTargets

__all__ = ['BudgetSampler', 'MaskTargets', 'MaskedBatch']
