"""Argument checks, seeding, ranks, progress, storage and metrics."""
