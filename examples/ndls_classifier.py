"""Classifies Cora's papers with NDLSClassifier, and plots their hops."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from torch_geometric.datasets import KarateClub, Planetoid

from torch_geometric_ndls import (
    NDLSClassifier,
    NeighborhoodFeatures,
    TorchModel,
    local_smoothing_iterations,
    visualization,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--epochs', type=int, default=150)
parser.add_argument('--trees', type=int, default=100)
args = parser.parse_args()

# Fit and predict
data = Planetoid(args.root / 'Planetoid', 'Cora')[0]
mlp = TorchModel(epochs=args.epochs)  # Optional: NDLSClassifier() has an MLP too.
clf = NDLSClassifier(mlp).fit(data)
prediction = clf.predict(data)
print(f'Test accuracy: {clf.evaluate(data, "test")["accuracy"]:.3f}')
print('Chosen:', clf.best_params_)
print('Nodes at the hop cap:', clf.num_capped_)
clf.save(args.root / 'classifier')

# Another base model
forest = RandomForestClassifier(args.trees)
clf = NDLSClassifier(forest, feature_eps=0.05, feature_hops=10, rounds=0).fit(data)
print(f'Random forest: {clf.score(data):.3f}')

# New nodes
seen = data.subgraph(~data.test_mask)
clf = NDLSClassifier(mlp).fit(seen)
print(f'Unseen test nodes: {clf.score(data, known="train_mask"):.3f}')

# Blocks as a transform
table = NeighborhoodFeatures(['degree', 'means'], known='train_mask')(data)
forest.fit(table.x[data.train_mask], data.y[data.train_mask])
print('Most important:', table.x_names[forest.feature_importances_.argmax()])

# Plots
figure = Figure(figsize=(12, 3.4), layout='constrained')
left, middle, right = figure.subplots(1, 3)
hops = local_smoothing_iterations(data.edge_index, data.num_nodes)
visualization.plot_hop_distribution(hops, ax=left).set_title('Cora')
visualization.plot_hops_by_degree(data, hops, ax=middle).set_title('Cora')
club = KarateClub()[0]
hops = local_smoothing_iterations(club.edge_index)
visualization.plot_hops_on_graph(club, hops, ax=right).set_title('Karate club')
figure.savefig(args.root / 'hops.png')
