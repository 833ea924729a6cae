"""Embedding, prediction and serving, for both kinds of model."""
