"""Layers, encoders and decoders."""

from .decoders import CosineScorer, VectorDecoder
from .encoder import Encoder
from .hgt.conv import HGTConv
from .hgt_encoder import HGTEncoder
from .module_encoder import ModuleEncoder
from .text_decoder import TextDecoder

__all__ = [
    'CosineScorer',
    'Encoder',
    'HGTConv',
    'HGTEncoder',
    'ModuleEncoder',
    'TextDecoder',
    'VectorDecoder',
]
