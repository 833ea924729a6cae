import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

if 'PYTEST_XDIST_WORKER' in os.environ:  # The workers share the cores.
    os.environ.setdefault('OMP_NUM_THREADS', '1')

settings.register_profile(
    'seeded', derandomize=True, database=None, deadline=None, max_examples=50
)
settings.load_profile('seeded')


@pytest.fixture(scope='session')
def real_data(tmp_path_factory):
    """Returns a writable copy of one entry of the folder `NDLS_TEST_DATA`."""
    if 'NDLS_TEST_DATA' not in os.environ:
        pytest.skip('set NDLS_TEST_DATA to a folder of real graphs')
    source = Path(os.environ['NDLS_TEST_DATA'])
    scratch = tmp_path_factory.mktemp('data')

    def copy(name):
        if not (source / name).exists():
            pytest.skip(f'{name} is not in NDLS_TEST_DATA')
        for file in [source / name, *(source / name).rglob('*')]:
            if file.is_file():
                target = scratch / file.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        return scratch / name

    return copy
