"""Scales and projects the columns of a table."""
