"""Node-dependent local smoothing and GPT-GNN pre-training for PyG."""

from .estimators import NDLSClassifier, NDLSRegressor, TorchModel
from .graph.tables import from_tables
from .inference.embedding import embed
from .inference.served import Served
from .nn import (
    CosineScorer,
    Encoder,
    HGTConv,
    HGTEncoder,
    ModuleEncoder,
    TextDecoder,
    VectorDecoder,
)
from .objectives import (
    GPTGNN,
    GraphAutoencoder,
    GraphInfomax,
    NegativeQueue,
    Objective,
    UnsupervisedSAGE,
)
from .registration import register
from .sampler import BudgetSampler, MaskedBatch, MaskTargets
from .smoothing import Smoother, local_smoothing_iterations, smooth, smooth_file
from .tasks import (
    CandidateRanking,
    EdgeClassification,
    EdgeRegression,
    EdgeTask,
    LinkPrediction,
    NeighborRanking,
    NodeClassification,
    NodeRegression,
    NodeTask,
    Scores,
    Target,
    Task,
)
from .training import (
    FilterRecommender,
    FineTuned,
    Sampling,
    Trainer,
    TransferSplit,
    finetune,
    pretrain,
    transfer_split,
)
from .transforms import NDLSFeatures, NDLSLabels, NeighborhoodFeatures, PrepareGraph

__version__ = '0.3.0'

__all__ = [
    'GPTGNN',
    'BudgetSampler',
    'CandidateRanking',
    'CosineScorer',
    'EdgeClassification',
    'EdgeRegression',
    'EdgeTask',
    'Encoder',
    'FilterRecommender',
    'FineTuned',
    'GraphAutoencoder',
    'GraphInfomax',
    'HGTConv',
    'HGTEncoder',
    'LinkPrediction',
    'MaskTargets',
    'MaskedBatch',
    'ModuleEncoder',
    'NDLSClassifier',
    'NDLSFeatures',
    'NDLSLabels',
    'NDLSRegressor',
    'NegativeQueue',
    'NeighborRanking',
    'NeighborhoodFeatures',
    'NodeClassification',
    'NodeRegression',
    'NodeTask',
    'Objective',
    'PrepareGraph',
    'Sampling',
    'Scores',
    'Served',
    'Smoother',
    'Target',
    'Task',
    'TextDecoder',
    'TorchModel',
    'Trainer',
    'TransferSplit',
    'UnsupervisedSAGE',
    'VectorDecoder',
    'embed',
    'finetune',
    'from_tables',
    'local_smoothing_iterations',
    'pretrain',
    'register',
    'smooth',
    'smooth_file',
    'transfer_split',
]
