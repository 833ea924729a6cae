"""The input of an encoder."""
