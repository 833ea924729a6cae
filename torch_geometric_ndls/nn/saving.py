"""Temporary."""

from ..objectives.encoder_model import EncoderModel

__all__ = ['EncoderModel']
