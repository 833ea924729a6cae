"""Fine-tuning tasks: a head, a loss, metrics, and the edges to hide."""

from .candidate_ranking import CandidateRanking
from .classification import EdgeClassification, NodeClassification
from .neighbor_ranking import NeighborRanking
from .task import Scores, Task

__all__ = [
    'CandidateRanking',
    'EdgeClassification',
    'NeighborRanking',
    'NodeClassification',
    'Scores',
    'Task',
]
