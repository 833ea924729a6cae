import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration


@pytest.mark.skipif(
    not hasattr(backend_registration, '_setup_privateuseone_for_python_backend'),
    reason='this torch cannot define a device in Python',
)
def test_every_device_path_under_the_rules_of_cuda_and_mps():
    command = [
        sys.executable,
        '-m',
        'pytest',
        '-q',
        '--tb=short',
        Path(__file__).parent,
    ]
    run = subprocess.run(
        command, env=os.environ | {'NDLS_SIMULATE': '1'}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
