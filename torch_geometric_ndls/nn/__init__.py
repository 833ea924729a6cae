"""Layers, encoders, decoders and pre-training objectives."""

from .baselines import GraphAutoencoder, GraphInfomax, UnsupervisedSAGE
from .decoders import CosineScorer, TextDecoder, VectorDecoder
from .gpt_gnn import GPTGNN
from .hgt_conv import HGTConv
from .hgt_encoder import HGTEncoder
from .objective import Objective
from .queue import NegativeQueue

__all__ = [
    'GPTGNN',
    'CosineScorer',
    'GraphAutoencoder',
    'GraphInfomax',
    'HGTConv',
    'HGTEncoder',
    'NegativeQueue',
    'Objective',
    'TextDecoder',
    'UnsupervisedSAGE',
    'VectorDecoder',
]
