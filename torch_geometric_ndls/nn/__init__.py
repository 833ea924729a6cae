"""Layers, encoders and decoders."""

from .decoders import CosineScorer, TextDecoder, VectorDecoder
from .hgt.conv import HGTConv
from .hgt_encoder import HGTEncoder

__all__ = ['CosineScorer', 'HGTConv', 'HGTEncoder', 'TextDecoder', 'VectorDecoder']
