"""Subgraph sampling, and the masking of sampled batches."""

from .budget import BudgetSampler
from .masking import MaskedBatch, MaskTargets

__all__ = ['BudgetSampler', 'MaskTargets', 'MaskedBatch']
