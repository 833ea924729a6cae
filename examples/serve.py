"""Serves a classifier of Cora's papers over HTTP, and sends it two requests."""

import argparse
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid

from torch_geometric_ndls import NDLSClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
args = parser.parse_args()

data = Planetoid(args.root / 'Planetoid', 'Cora')[0]
folder = args.root / 'cora-classifier'
NDLSClassifier(feature_eps=0.05, feature_hops=10, rounds=0).fit(data).save(folder)

# At start-up
served = NDLSClassifier.load(folder).bind(data, known='train_mask')


def answer(request):
    if 'papers' in request:
        return served.predict(request['papers'])
    cited = torch.tensor(request['cites'], dtype=torch.long)
    edges = torch.stack([torch.full_like(cited, data.num_nodes), cited])
    return served.predict(new=Data(torch.tensor([request['words']]), edges))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers['Content-Length']))
        try:
            status, reply = 200, answer(json.loads(body)).tolist()
        except (KeyError, TypeError, ValueError) as error:
            status, reply = 400, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


server = ThreadingHTTPServer(('127.0.0.1', 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()

# A client
client, url = build_opener(ProxyHandler({})), f'http://127.0.0.1:{server.server_port}'
for request in (
    {'papers': [0, 1]},
    {'words': data.x[0].tolist(), 'cites': [633, 1862]},
):
    with client.open(url, json.dumps(request).encode()) as response:
        print('Classes:', json.load(response))
server.shutdown()
server.server_close()
