"""The MovieTweetings ratings as a heterogeneous graph."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import HeteroData, InMemoryDataset

from ..storage.atomic import new_file
from .download import download

_MOVIE = re.compile(r'(\d+)::(.+)\s\((\d{4})\)::([^:]*)')
_RATING = re.compile(r'(\d+)::(\d+)::(\d|10)::(\d+)')
# What NumPy's arrays and scalars are pickled as: a pre_transform may store them.
_ARRAY_PARTS: list[Any] = [
    np.ndarray,
    np.dtype,
    np.empty(0).__reduce__()[0],
    np.int64().__reduce__()[0],
    *(type(np.dtype(code)) for code in np.typecodes['All']),
]


class MovieTweetings(InMemoryDataset):
    """The 100K snapshot of `MovieTweetings <https://github.com/sidooms/MovieTweetings>`_.

    The ratings were collected from tweets by Dooms et al., *MovieTweetings: a
    Movie Rating Dataset Collected From Twitter* (2013), and are MIT-licensed. The
    one graph has 16,554 users, 10,506 movies and 100,000 ratings, but no ``x``,
    reverse edges or splits. Nodes are in the order of their ids in the files.

    * ``data['movie']`` has ``title``, a list of strings, ``release_year``, and
      ``y``, the genres as float rows of 0 and 1, or of NaN where none is listed.
    * ``data['user', 'rates', 'movie']`` has ``rating``, from 0 to 10, and
      ``time``, in Unix seconds. Both are int64.

    Args:
        root: The folder that the data set is saved in.
        transform: Applied to the graph on every access.
        pre_transform: Applied once, before the graph is saved.
        force_reload: Whether to process the raw files again.

    Attributes:
        genres: The name of each column of ``y``.

    Raises:
        ValueError: If a raw file is malformed.

    Example:
        >>> # Needs a download of 3 MB.
        >>> from torch_geometric_ndls.datasets import MovieTweetings
        >>> MovieTweetings('data/MovieTweetings')[0]['movie'].num_nodes
        10506
    """

    url = (
        'https://raw.githubusercontent.com/sidooms/MovieTweetings/master/snapshots/100K'
    )

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[HeteroData], HeteroData] | None = None,
        pre_transform: Callable[[HeteroData], HeteroData] | None = None,
        force_reload: bool = False,
    ) -> None:
        super().__init__(
            os.fspath(root), transform, pre_transform, force_reload=force_reload
        )
        # `self.load` would fall back to unrestricted pickle.
        with torch.serialization.safe_globals(_ARRAY_PARTS):
            saved = torch.load(self.processed_paths[0], weights_only=True)
        self.data = HeteroData.from_dict(saved['data'])
        self.genres: list[str] = saved['genres']

    @property
    def raw_file_names(self) -> list[str]:
        return ['movies.dat', 'ratings.dat']

    @property
    def processed_file_names(self) -> str:
        return 'data.pt'

    @property
    def num_classes(self) -> int:
        """The number of genres."""
        return len(self.genres)

    def download(self) -> None:
        for path in map(Path, self.raw_paths):
            if not path.exists():
                download(f'{self.url}/{path.name}', path)

    def process(self) -> None:
        data, genres = read_graph(*map(Path, self.raw_paths))
        if self.pre_transform is not None:
            data = self.pre_transform(data)
        path = Path(self.processed_paths[0])
        partial = path.with_suffix(f'.{os.getpid()}.partial')
        with new_file(path, partial) as file:
            torch.save({'data': data.to_dict(), 'genres': genres}, file)
            file.seek(0)
            with torch.serialization.safe_globals(_ARRAY_PARTS):
                others = torch.serialization.get_unsafe_globals_in_checkpoint(file)
            if others:
                raise ValueError(
                    f'pre_transform stored {others}, which only code could load again: '
                    f'store tensors, NumPy arrays and lists, or give it as transform'
                )


def read_graph(movies_path: Path, ratings_path: Path) -> tuple[HeteroData, list[str]]:
    """Returns the graph, and the genre of each column of its ``y``."""
    movies = sorted(
        set(_read_rows(movies_path, _MOVIE, 'movie::title (year)::genre|genre')),
        key=lambda row: int(row[0]),
    )
    ids, titles, years, genre_lists = zip(*movies, strict=True)
    movie_ids = torch.tensor([int(movie) for movie in ids])
    if len(repeated := movie_ids[1:][movie_ids.diff() == 0]):
        raise ValueError(f'{movies_path} describes movie {int(repeated[0])} twice')

    listed = [set(map(str.strip, names.split('|'))) - {''} for names in genre_lists]
    genres = sorted(set().union(*listed))
    y = torch.tensor([[genre in names for genre in genres] for names in listed]).float()
    y[y.sum(dim=1) == 0] = torch.nan

    rows = _read_rows(ratings_path, _RATING, 'user::movie::rating 0-10::Unix time')
    table = torch.tensor([[int(field) for field in row] for row in rows])
    user, movie, rating, time = (column.clone() for column in table.T)
    if len(unknown := movie[~torch.isin(movie, movie_ids)]):
        raise ValueError(
            f'{ratings_path} rates movie {int(unknown[0])}, '
            f'which is not in {movies_path}'
        )
    user_ids, user = user.unique(return_inverse=True)

    data = HeteroData()
    data['user'].num_nodes = len(user_ids)
    data['movie'].num_nodes = len(movie_ids)
    data['movie'].title = list(titles)
    data['movie'].release_year = torch.tensor([int(year) for year in years])
    data['movie'].y = y
    rates = data['user', 'rates', 'movie']
    rates.edge_index = torch.stack([user, torch.searchsorted(movie_ids, movie)])
    rates.rating = rating
    rates.time = time
    return data, genres


def _read_rows(
    path: Path, pattern: re.Pattern[str], layout: str
) -> Iterator[tuple[str, ...]]:
    text = path.read_text(encoding='utf-8-sig')
    if not text.strip():
        raise ValueError(f'{path} is empty: delete it to download it again')
    for number, line in enumerate(map(str.strip, text.split('\n')), start=1):
        if match := pattern.fullmatch(line):
            yield match.groups()
        elif line:
            raise ValueError(f"{path}, line {number}: {line!r} is not '{layout}'")
