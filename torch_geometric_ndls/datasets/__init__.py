"""Public graphs that PyG does not read, or not on current torch."""

from .movie_tweetings import MovieTweetings
from .ogb import load_ogb, ogb_evaluator

__all__ = ['MovieTweetings', 'load_ogb', 'ogb_evaluator']
