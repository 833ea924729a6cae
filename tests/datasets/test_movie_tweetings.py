import urllib.error

import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric.transforms as T

from torch_geometric_ndls.datasets import MovieTweetings

RATES = ('user', 'rates', 'movie')
MOVIES = (
    '0000900::Über "Tee": Teil 2 (1984) (2001)::Sci-Fi|Drama\n'
    '0000012::Unrated (1950)::Drama\n'
    '1000000::No Genre (2013)::\n'
)
RATINGS = (
    '10::0000900::0::1365029107\n'
    '2::1000000::10::1365029108\n'
    '10::1000000::7::5000000001\n'
)


def write(root, movies=MOVIES, ratings=RATINGS):
    (root / 'raw').mkdir(parents=True)
    (root / 'raw' / 'movies.dat').write_bytes(movies.encode())
    (root / 'raw' / 'ratings.dat').write_bytes(ratings.encode())
    return root


def check(dataset):
    data = dataset[0]
    assert data.validate()
    assert data.metadata() == (['user', 'movie'], [RATES])
    assert data['user'].to_dict() == {'num_nodes': 2}
    assert data['movie'].title == ['Unrated', 'Über "Tee": Teil 2 (1984)', 'No Genre']
    assert data['movie'].release_year.tolist() == [1950, 2001, 2013]
    assert (dataset.genres, dataset.num_classes) == (['Drama', 'Sci-Fi'], 2)
    y = torch.tensor([[1, 0], [1, 1], [torch.nan, torch.nan]])
    torch.testing.assert_close(data['movie'].y, y, equal_nan=True)
    assert data[RATES].edge_index.tolist() == [[1, 0, 1], [1, 2, 2]]
    assert data[RATES].rating.tolist() == [0, 10, 7]
    assert data[RATES].time.tolist() == [1365029107, 1365029108, 5000000001]
    assert data[RATES].time.dtype == torch.int64


@pytest.mark.parametrize(
    'resave',
    [
        lambda text: text,
        lambda text: '\ufeff' + text.replace('\n', '\r\n'),
        lambda text: text.replace('\n', ' \n\n').strip(),
        lambda text: text.lstrip('0'),
        lambda text: text.replace('|', ' | ').replace(' (2013', '\xa0(2013'),
    ],
    ids=['clean', 'windows', 'blank lines', 'no leading zeros', 'spaces'],
)
def test_reads_the_raw_files_and_then_its_own(tmp_path, resave):
    write(tmp_path, resave(MOVIES), resave(RATINGS))
    check(MovieTweetings(tmp_path))
    check(MovieTweetings(str(tmp_path)))


def test_pre_transform_is_saved(tmp_path):
    dataset = MovieTweetings(write(tmp_path), pre_transform=T.ToUndirected())
    assert dataset[0]['rev_rates'].edge_index.tolist() == [[1, 2, 2], [1, 0, 1]]


def test_refuses_a_processed_file_that_needs_pickle(tmp_path):
    path = MovieTweetings(write(tmp_path)).processed_paths[0]
    torch.save({'data': {}, 'genres': tmp_path}, path)
    with pytest.raises(Exception, match='Weights only load failed'):
        MovieTweetings(tmp_path)


@pytest.mark.parametrize(
    ('movies', 'ratings', 'message'),
    [
        (MOVIES + '13::No Year::Drama', RATINGS, r'movies\.dat, line 4'),
        (MOVIES + '12::Other (1950)::', RATINGS, 'movie 12 twice'),
        (MOVIES, RATINGS + '1::12::11::0', r'ratings\.dat, line 4'),
        (MOVIES, RATINGS + '1::13::5::0', 'movie 13, which is not in'),
        (MOVIES, '', r'ratings\.dat is empty'),
    ],
    ids=['no year', 'repeated id', 'rating of 11', 'unknown movie', 'empty'],
)
def test_names_what_is_malformed(tmp_path, movies, ratings, message):
    with pytest.raises(ValueError, match=message):
        MovieTweetings(write(tmp_path, movies, ratings))


def test_download_resumes_after_a_failure(tmp_path, monkeypatch):
    server = write(tmp_path / 'server') / 'raw'
    monkeypatch.setattr(MovieTweetings, 'url', server.as_uri())
    (server / 'ratings.dat').rename(server / 'offline')
    with pytest.raises(urllib.error.URLError):
        MovieTweetings(tmp_path / 'data')
    assert [path.name for path in (tmp_path / 'data/raw').iterdir()] == ['movies.dat']

    (server / 'offline').rename(server / 'ratings.dat')
    check(MovieTweetings(tmp_path / 'data'))


def test_real_snapshot_matches_pandas(real_data):
    root = real_data('MovieTweetings')
    dataset = MovieTweetings(root)
    data, movie = dataset[0], dataset[0]['movie']
    movies, ratings = (
        pd.read_csv(path, sep='::', header=None, engine='python')
        for path in dataset.raw_paths
    )
    assert (data['user'].num_nodes, movie.num_nodes) == (16_554, 10_506)
    assert movie.y.isnan().all(dim=1).sum() == 66

    genres = movies.sort_values(0)[2].str.get_dummies()
    assert dataset.genres == list(genres)
    assert (movie.y.nan_to_num().numpy() == genres.to_numpy()).all()
    years = movie.release_year.tolist()
    names = [
        f'{title} ({year})' for title, year in zip(movie.title, years, strict=True)
    ]
    rated = [names[index] for index in data[RATES].edge_index[1].tolist()]
    assert rated == movies.set_index(0)[1][ratings[1]].tolist()
    assert data[RATES].rating.tolist() == ratings[2].tolist()
    assert data[RATES].time.tolist() == ratings[3].tolist()


def test_a_pre_transform_may_store_arrays_but_no_objects(tmp_path):
    def store(value):
        def transform(data):
            data['movie'].extra = value
            return data

        return MovieTweetings(tmp_path, pre_transform=transform, force_reload=True)

    write(tmp_path)
    for array in (
        np.arange(3.0),
        np.array(['a', 'b', 'c']),
        np.arange(3).astype('M8[D]'),
    ):
        assert (store(array)[0]['movie'].extra == array).all()
    with pytest.raises(ValueError, match=r'pre_transform stored.*Series'):
        store(pd.Series([1, 2, 3]))
