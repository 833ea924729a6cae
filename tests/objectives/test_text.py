import json

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

from tests.graphs import QUICK, academic, small_encoder
from torch_geometric_ndls import GPTGNN, TextDecoder, pretrain
from torch_geometric_ndls.objectives.text import read_texts, tokenize, train_tokenizer


def test_texts_become_words_then_a_boundary():
    texts = ['Graph, graph!', 'naïve 图网', '']
    tokens = tokenize(train_tokenizer(texts), [*texts, 'unseen ' * 99])
    assert (tokens >= 0).sum(dim=1).tolist() == [3, 4, 0, 32]
    assert tokens[0, 0] == tokens[0, 1] != tokens[3, 0]
    assert tokens[0, 2] == tokens[1, 3] == 0


def test_texts_are_read_as_tables_give_them():
    assert read_texts(['a', None, float('nan')], 3, 'title') == ['a', '', '']
    assert read_texts(pd.Series(['a', pd.NA], dtype='string'), 2, 'title') == ['a', '']
    assert read_texts(np.array([b'a', b'b']), 2, 'title') == ['a', 'b']
    assert read_texts(np.array(['a', 'b']), 2, 'title') == ['a', 'b']
    with pytest.raises(ValueError, match='title must be a list of 3 strings'):
        read_texts(['a'], 3, 'title')
    with pytest.raises(ValueError, match='title must hold strings'):
        read_texts(['a', 2], 2, 'title')


def test_the_decoder_reads_the_embedding_and_no_later_token():
    """Two texts differ in their first token, which only the embedding can tell."""
    tokens = torch.tensor([[1, 3, 0, -1], [2, 3, 0, -1]])

    def final_loss(z):
        torch.manual_seed(0)
        decoder = TextDecoder(8, 4)
        optimizer = torch.optim.Adam(decoder.parameters(), 0.1)
        for _ in range(40):
            optimizer.zero_grad()
            loss = decoder(z, tokens)
            loss.backward()
            optimizer.step()
        return loss.item()

    assert final_loss(torch.eye(2, 8)) < 0.02
    assert final_loss(torch.ones(2, 8)) == pytest.approx(np.log(2) / 3, abs=0.02)


def test_the_decoder_is_torchs_lstm_and_its_sampled_loss_is_close():
    torch.manual_seed(0)
    decoder, z = TextDecoder(8, 600).eval(), torch.randn(40, 8)
    tokens = torch.randint(600, (40, 6))
    tokens[torch.arange(6) >= torch.arange(40)[:, None] % 7] = -1
    hidden, cell = decoder.start(z)[None].chunk(2, dim=-1)
    previous = F.pad(tokens[:, :-1].clamp(min=0), (1, 0))
    states, _ = decoder.lstm(decoder.embedding(previous), (hidden.tanh(), cell.clone()))
    exact = F.cross_entropy(decoder.out(states).mT, tokens, ignore_index=-1)

    torch.testing.assert_close(decoder(z, tokens), exact)
    sampled = torch.stack([decoder.train()(z, tokens) for _ in range(20)])
    assert sampled.std() > 0
    torch.testing.assert_close(sampled.mean(), exact, atol=0.02, rtol=0)
    assert decoder(z, torch.full((40, 6), -1)) == 0


def test_the_tokenizer_sees_no_text_past_the_cut_off_and_is_saved(tmp_path):
    graph = academic()
    graph['paper'].title[-1] = 'future'
    encoder = small_encoder(graph, 'year')
    model = pretrain(
        graph, 'paper', encoder=encoder, text_attr='title', max_time=2005, **QUICK
    )
    model.save(tmp_path)
    vocab = json.loads(GPTGNN.load(tmp_path).tokenizer.to_str())['model']['vocab']
    assert 'parsing' in vocab
    assert 'future' not in vocab


def test_a_given_tokenizer_is_used_on_a_type_without_features():
    graph = academic()
    graph['author'].name = ['ann lee', 'bo li', None] * 10
    tokenizer = train_tokenizer(['ann bo'])
    model = pretrain(graph, 'author', text_attr='name', tokenizer=tokenizer, **QUICK)
    assert model.generators['author'].decoder.out.out_features == 4
    assert model.history[-1]['attribute_loss'] > 0
