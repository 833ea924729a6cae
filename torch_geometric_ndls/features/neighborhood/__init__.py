"""Blocks of columns that describe a node by its neighbourhood."""
