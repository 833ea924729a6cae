"""Fine-tuning tasks: what is predicted, a head, and the edges to hide."""

from .candidate_ranking import CandidateRanking
from .edge_tasks import EdgeClassification, EdgeRegression, EdgeTask
from .link_prediction import LinkPrediction
from .neighbor_ranking import NeighborRanking
from .node_tasks import NodeClassification, NodeRegression, NodeTask
from .targets import Target
from .task import Scores, Task

__all__ = [
    'CandidateRanking',
    'EdgeClassification',
    'EdgeRegression',
    'EdgeTask',
    'LinkPrediction',
    'NeighborRanking',
    'NodeClassification',
    'NodeRegression',
    'NodeTask',
    'Scores',
    'Target',
    'Task',
]
