"""Temporary names, until the tasks use `Encoder` itself."""

from .encoder import Encoder as EncoderContext
from .module_encoder import find_encoder as find_context

context_of = find_context
__all__ = ['EncoderContext', 'context_of', 'find_context']
