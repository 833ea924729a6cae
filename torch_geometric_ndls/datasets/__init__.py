"""Public graphs that PyG does not read, or not on current torch."""

from .movie_tweetings import MovieTweetings

__all__ = ['MovieTweetings']
