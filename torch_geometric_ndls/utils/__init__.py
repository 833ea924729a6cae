"""Argument checks, seeding, ranks and progress."""
