import numpy as np
import scipy.stats
import torch
import torch.nn.functional as F
from sklearn.metrics import ndcg_score

from torch_geometric_ndls.labels.metrics import ranking_metrics
from torch_geometric_ndls.nn.ranking import ranking_loss


def test_the_loss_is_a_cross_entropy_over_one_positive_and_the_negatives():
    torch.manual_seed(0)
    logits, relevant = torch.randn(6, 9), torch.rand(6, 9) < 0.3
    is_negative = ~relevant & (torch.rand(6, 9) < 0.7)
    is_negative[0] = False
    expected = [
        F.cross_entropy(
            torch.cat([logits[i, j, None], logits[i, is_negative[i]]]), torch.tensor(0)
        )
        for i, j in relevant.nonzero()
    ]
    loss = ranking_loss(logits, relevant.nonzero().t(), is_negative)
    torch.testing.assert_close(loss, torch.stack(expected).mean())


def test_ties_take_their_mean_rank():
    torch.manual_seed(0)
    logits, truth = torch.randint(3, (20, 8)).float(), torch.randint(8, (20,))
    ranks = scipy.stats.rankdata(-logits.numpy(), axis=1)[np.arange(20), truth]
    metrics = ranking_metrics(logits, F.one_hot(truth, 8).bool())
    np.testing.assert_allclose(metrics['mrr'], 1 / ranks, rtol=1e-6)


def test_ndcg_matches_scikit_learn():
    torch.manual_seed(0)
    logits, relevant = torch.randn(20, 8), torch.rand(20, 8) < 0.4
    relevant[:, 0] = True
    ndcg = ranking_metrics(logits, relevant)['ndcg'].mean()
    np.testing.assert_allclose(ndcg, ndcg_score(relevant, logits), rtol=1e-6)
