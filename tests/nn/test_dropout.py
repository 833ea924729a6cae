import pytest
import torch
from torch.testing import assert_close

from torch_geometric_ndls.nn.dropout import fast_dropout


@pytest.mark.parametrize('p', [0.01, 0.2, 0.5, 0.9])
def test_entries_are_dropped_independently(p):
    torch.manual_seed(0)
    out = torch.cat([fast_dropout(torch.ones(40_001, 16), p) for _ in range(2)], 1)
    assert_close(out.unique(), torch.tensor([0, 1 / (1 - p)]))
    dropped = (out == 0).float()
    assert_close(dropped.mean(0), torch.full((32,), p), atol=0.01, rtol=0)
    # Across columns, adjacent rows and calls. The standard error is 0.005.
    correlation = torch.cat([dropped[1:], dropped[:-1]], 1).T.corrcoef()
    assert_close(correlation, torch.eye(64), atol=0.03, rtol=0)


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float64])
def test_types_and_extremes(dtype):
    x = torch.ones(5, 3, dtype=dtype).T
    assert_close(fast_dropout(x, 0), x)
    assert_close(fast_dropout(x, 1), 0 * x)
    assert fast_dropout(x, 0.5).dtype == dtype
    assert fast_dropout(x[:0], 0.5).shape == (0, 5)
