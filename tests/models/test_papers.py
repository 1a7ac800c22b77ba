"""Each recurrent preset against its paper's equations, written out for one sentence in numpy.

Nothing here uses the package's kernels. Names follow the papers, which leave biases out.
"""

import math

import numpy as np
import pytest
import torch

from nmtkit.config.models import RECURRENT_PRESETS, RecurrentConfig
from nmtkit.kernels.interface import Lookup, Memory, Packed, StepAttentionSpec
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.embeddings import cells_of
from nmtkit.models.recurrent import Recurrent
from nmtkit.models.weights import Weights

WIDTH, EMBEDDING, VOCABULARY = 6, 4, 11
SOURCE = np.random.default_rng(0).integers(VOCABULARY, size=27).tolist()
INPUTS = np.random.default_rng(1).integers(VOCABULARY, size=30).tolist()
END, GRIDS = 2, np.random.default_rng(3).integers(-30, 30, (3, 4, 5), np.int8)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


class Paper:
    """A preset with random weights, and the equations that several papers share."""

    def __init__(self, arch, **settings):
        shape = RECURRENT_PRESETS[arch] | {"width": WIDTH, "embedding_width": EMBEDDING} | settings
        config = RecurrentConfig(
            source_vocab_size=VOCABULARY, target_vocab_size=VOCABULARY, **shape
        )
        weights, random = Weights({}, seed=1), np.random.default_rng(2)
        Recurrent(config, weights, TorchKernels())
        self.w = weights.arrays
        for values in self.w.values():
            values += random.normal(0, 0.3, values.shape)
        self.model = Recurrent(config, weights, TorchKernels())

    def embed(self, token):
        return self.w["encoder.embedding"][token] * EMBEDDING**0.25

    def affine(self, name, *inputs):
        """One result for each of the weight's blocks."""
        weight = self.w[f"{name}.weight"].astype(float)
        return weight @ np.concatenate(inputs) + self.w[f"{name}.bias"].reshape(len(weight), -1)

    def gru(self, name, h, *x):
        """Cho et al., equations 5 to 8."""
        r, z = sigmoid(self.affine(f"{name}.gates", *x, h))
        [candidate] = np.tanh(self.affine(f"{name}.candidate", *x, r * h))
        return z * h + (1 - z) * candidate

    def read_with_gru(self, name, tokens):
        states = [np.zeros(WIDTH)]
        for token in tokens:
            states.append(self.gru(name, states[-1], self.embed(token)))
        return states[1:]

    def lstms(self, name, states, x):
        """One step of a stack. Each layer's state is (h, c)."""
        stepped = []
        for layer, (h, c) in enumerate(states):
            i, f, g, o = self.affine(name.format(layer) + ".gates", x, h)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            x = sigmoid(o) * np.tanh(c)
            stepped.append((x, c))
        return stepped

    def read_reversed_with_lstms(self):
        """The final states, and the top outputs in the source's own order."""
        states, tops = [(np.zeros(WIDTH), np.zeros(WIDTH))] * 2, []
        for token in reversed(SOURCE):
            states = self.lstms("encoder.{}.first", states, self.embed(token))
            tops.insert(0, states[-1][0])
        return states, tops

    def see(self, cells):
        """What stands for a picture: its cells, with the last ids, and then the end token."""
        rows = np.vstack([cells / 64, np.zeros(5)]) @ self.w["picture.weight"].T
        ids = [*range(VOCABULARY - len(cells), VOCABULARY), END]
        return rows + self.w["picture.bias"] + self.embed(ids)

    def additive(self, query, key):
        [hidden] = self.affine("attention.queries", query) + self.affine("attention.keys", key)
        return self.w["attention.score"] @ np.tanh(hidden)

    def check(self, outputs, attention=None):
        """The model gets the sentence among others, which must not matter."""
        sides = Packed.of([[1, 2], SOURCE, [3] * 40]), Packed.of([[4] * 35, INPUTS, [5]])
        if cells := self.model.config.cell_ids:
            sources = Packed.of([[*cells, END]] * 3)
            sides = sources.with_cells(cells_of(self.model.config, GRIDS)), sides[1]
        expected = [np.log(softmax(self.w["encoder.embedding"] @ output)) for output in outputs]
        found = self.model.head.log_probs(self.model.teacher_force(*sides))[35:-1]
        np.testing.assert_allclose(found, expected, atol=2e-4)
        if attention:
            np.testing.assert_allclose(
                self.model.force_with_attention(*sides)[1](1)[0, 0], attention, atol=1e-4
            )


def test_sutskever_decodes_from_the_last_state_of_the_reversed_source():
    paper, outputs = Paper("seq2seq"), []
    states, _ = paper.read_reversed_with_lstms()
    for token in INPUTS:
        states = paper.lstms("decoder.{}", states, paper.embed(token))
        outputs.append(paper.affine("readout", states[-1][0])[0])
    paper.check(outputs)


def test_cho_feeds_one_vector_to_every_step():
    paper, outputs = Paper("rnnencdec", reverse_source=False), []
    last = paper.read_with_gru("encoder.0.first", SOURCE)[-1]
    [c] = np.tanh(paper.affine("bridge.summary", last))
    [h] = np.tanh(paper.affine("bridge.0", c))
    for y in map(paper.embed, INPUTS):
        h = paper.gru("decoder.0", h, y, c)
        outputs.append(paper.affine("readout", h, y, c).max(axis=0))
    paper.check(outputs)


def test_bahdanau_attends_from_the_previous_state():
    paper, outputs, attention = Paper("rnnsearch"), [], []
    forward = paper.read_with_gru("encoder.0.first", SOURCE)
    backward = paper.read_with_gru("encoder.0.second", SOURCE[::-1])[::-1]
    h = np.hstack([forward, backward])
    [s] = np.tanh(paper.affine("bridge.0", backward[0]))
    for y in map(paper.embed, INPUTS):
        alpha = softmax(np.array([paper.additive(s, h_j) for h_j in h]))  # Equation 6.
        c = alpha @ h  # Equation 5.
        s = paper.gru("decoder.0", s, y, c)
        outputs.append(paper.affine("readout", s, y, c).max(axis=0))  # Equation 4.
        attention.append(alpha)
    paper.check(outputs, attention)


@pytest.mark.parametrize("feeding", [True, False])
@pytest.mark.parametrize("window", ["global", "local-m", "local-p"])
@pytest.mark.parametrize("score", ["dot", "general", "concat"])
def test_luong_attends_from_the_current_state(score, window, feeding):
    paper = Paper("luong", attention_score=score, attention_window=window, input_feeding=feeding)
    compare = {
        "dot": np.dot,
        "general": lambda h_t, h_s: h_t @ paper.affine("attention.keys", h_s)[0],
        "concat": paper.additive,
    }[score]
    states, h_bar = paper.read_reversed_with_lstms()
    outputs, attention, s, reach = [np.zeros(EMBEDDING)], [], np.arange(len(SOURCE)), 10
    for t, y in enumerate(map(paper.embed, INPUTS)):
        states = paper.lstms("decoder.{}", states, np.append(y, outputs[-1]) if feeding else y)
        h_t, p_t = states[-1][0], min(t, len(SOURCE) - 1)
        if window == "local-p":  # Equation 9.
            [hidden] = np.tanh(paper.affine("attention.guide", h_t))
            p_t = len(SOURCE) * sigmoid(paper.w["attention.position"] @ hidden)
        scores = np.array([compare(h_t, h_s) for h_s in h_bar])
        a_t = softmax(np.where((abs(s - p_t) <= reach) | (window == "global"), scores, -np.inf))
        if window == "local-p":  # Equation 10.
            a_t *= np.exp(-((s - p_t) ** 2) / (2 * 5**2))
        outputs.append(np.tanh(paper.affine("readout", a_t @ h_bar, h_t))[0])  # Equation 5.
        attention.append(a_t)
    paper.check(outputs[1:], attention)


def test_vinyals_shows_the_pooled_picture_only_once():
    paper, outputs = Paper("show-tell", picture_width=5, picture_cells=1), []
    pooled, states = GRIDS[1].mean(axis=0), [(np.zeros(WIDTH), np.zeros(WIDTH))]
    for x in paper.see(np.rint(8 * pooled / np.sqrt(np.mean(pooled**2)))[None]):
        states = paper.lstms("encoder.{}.first", states, x)
    for token in INPUTS:
        states = paper.lstms("decoder.{}", states, paper.embed(token))
        outputs.append(paper.affine("readout", states[-1][0])[0])
    paper.check(outputs)


def test_xu_starts_from_the_mean_cell_and_attends_to_the_grid():
    paper, outputs, attention = Paper("show-attend-tell", picture_width=5, picture_cells=4), [], []
    a = paper.see(GRIDS[1])
    h, c = (np.tanh(paper.affine(f"bridge.{part}", a.mean(axis=0))[0]) for part in (0, 1))
    for y in map(paper.embed, INPUTS):
        alpha = softmax(np.array([paper.additive(h, a_i) for a_i in a]))
        z = alpha @ a
        [(h, c)] = paper.lstms("decoder.{}", [(h, c)], np.append(y, z))
        outputs.append(paper.affine("readout", h, y, z).max(axis=0))
        attention.append(alpha)
    paper.check(outputs, attention)


def test_gates_and_windows_on_numbers_that_can_be_checked_on_paper():
    ops, third = TorchKernels().recurrence(), math.log(1 / 2)  # sigmoid(third) is 1/3.
    half = math.atanh(0.5)

    def row(*numbers):
        return torch.tensor([numbers])

    assert ops.gru_reset(row(third, 0.0), row(0.9)).item() == pytest.approx(0.3)
    assert ops.gru_update(row(0.0, third), row(0.9), row(half)).item() == pytest.approx(0.3 + 1 / 3)
    output, cell = ops.lstm_cell(row(0.0, third, half, third), row(3.0))
    assert (output.item(), cell.item()) == pytest.approx((math.tanh(1.25) / 3, 1.25))

    # Equal scores: each of the 21 tokens in the window starts with a 21st.
    source, lookup = torch.zeros(40, 1), Lookup(np.arange(40)[None], np.array([0]), np.array([40]))
    attend = ops.attention(StepAttentionSpec(None, reach=10, precision=1 / 25))
    [weights] = attend(row(0.0), Memory(source, source), lookup, row(15.0))[1] * 21
    assert weights[[4, 5, 10, 15, 25, 26]].tolist() == pytest.approx(
        [0, math.exp(-2), math.exp(-0.5), 1, math.exp(-2), 0]
    )
