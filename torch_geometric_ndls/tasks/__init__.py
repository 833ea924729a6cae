"""Fine-tuning tasks: what is predicted, a head, and the edges to hide."""

from .candidate_ranking import CandidateRanking
from .classification import EdgeClassification, NodeClassification
from .edge_task import EdgeTask
from .link_prediction import LinkPrediction
from .neighbor_ranking import NeighborRanking
from .node_task import NodeTask
from .regression import EdgeRegression, NodeRegression
from .targets import Target
from .task import Task
from .task_data import Scores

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
