"""What the tests of skipped padding, rows and keys share."""

import itertools

import numpy as np
from onnx import TensorProto

import ortolan
from formulas import Formula
from ortolan import _core
from ortolan._sessions.events import events_of
from support import assert_same, build_model, load, randn

WIDTH, HEADS, TOKENS = 16, 2, 40
LOWEST = float(np.finfo(np.float32).min)
PLAIN = ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL
LENGTHS = np.array([TOKENS, 9, 23, 1])
RIGHT = (np.arange(TOKENS) < LENGTHS[:, None]).astype(np.int64)
LEFT = RIGHT[:, ::-1].copy()


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


MASKS = {
    "right": RIGHT,
    "left": LEFT,
    "holes": changed(RIGHT, np.s_[:, 3:6], 0),
    "both ends": changed(RIGHT, np.s_[0, :7], 0),
    "one all zero": changed(RIGHT, 1, 0),
    "all zero": RIGHT * 0,
    "not binary": changed(RIGHT, np.s_[2, 4], 2),
    "no padding": RIGHT * 0 + 1,
    "one sequence": RIGHT[2:3],
    "one token": RIGHT[:, :1],
}


class Encoder:
    """Two layers, whose masking is one of the methods below. `sizes_of` is the value that Reshape takes sizes from."""

    def __init__(self, masking="added", *, fill=-1e4, gain=1.0, causal=False, sizes_of="x", static=False):
        self.graph, self.fill, self.gain, self.causal = Formula(opset=23), fill, gain, causal
        self.seeds = itertools.count()
        self.x = self.graph.input(randn(4, TOKENS, WIDTH), None if static else ["batch", "tokens", WIDTH])
        self.mask = self.graph.input(RIGHT, None if static else ["batch", "tokens"])
        self.sizes = getattr(self, sizes_of).Shape(end=2)
        self.hidden = self.norm(self.x)
        for _ in range(2):
            x = self.hidden
            x = self.norm(self.linear(getattr(self, masking)(x)) + x)
            self.hidden = self.norm(self.linear(self.activation(self.linear(x))) + x)

    def weights(self, *shape):
        return randn(*shape, seed=next(self.seeds)) / 4

    def activation(self, x):
        return x.Gelu()

    def norm(self, x):
        return x.LayerNormalization(self.weights(WIDTH) + 1, self.weights(WIDTH))

    def linear(self, x, gain=1.0):
        return x @ (self.weights(WIDTH, WIDTH) * np.float32(gain)) + self.weights(WIDTH)

    def heads(self, x, order=(0, 2, 1, 3), gain=1.0):
        return self.linear(x, gain).Reshape(self.sizes.Concat([-1, WIDTH // HEADS], axis=0)).Transpose(perm=order)

    def attend(self, x, masked):
        scores = self.heads(x, gain=self.gain) @ self.heads(x, (0, 2, 3, 1), self.gain) / 3
        return self.joined(masked(scores).Softmax(axis=-1) @ self.heads(x))

    def joined(self, heads):
        return heads.Transpose(perm=[0, 2, 1, 3]).Reshape(self.sizes.Concat([-1], axis=0))

    def shown(self):
        shown = self.mask.Cast(to=TensorProto.BOOL).Unsqueeze([1, 2])
        return shown.And(self.distances().GreaterOrEqual(np.int64(0))) if self.causal else shown

    def distances(self):
        places = self.graph.op("Range", np.int64(0), self.sizes.Gather(np.int64(1)), np.int64(1))
        return places.Unsqueeze([1]) - places

    def scaled(self, x):
        return self.attend(x, lambda s: s + (1 - self.mask.Unsqueeze([1, 2]).Cast(to=TensorProto.FLOAT)) * self.fill)

    def added(self, x):
        return self.attend(x, lambda s: s + self.shown().Where(0, self.fill))

    def filled(self, x):
        return self.attend(x, lambda s: self.shown().Not().Expand(s.Shape()).Where(self.fill, s))

    def biased(self, x):
        bias = self.distances().Cast(to=TensorProto.FLOAT) * (self.weights(HEADS, 1, 1) / 9)
        return self.attend(x, lambda s: s + bias + self.shown().Where(0, self.fill))

    def standard(self, x):
        shown = self.mask.Cast(to=TensorProto.BOOL).Unsqueeze([1, 2])
        return self.joined(self.heads(x).Attention(self.heads(x), self.heads(x), shown, is_causal=self.causal))

    def microsoft(self, x, mask=None):
        mask = (mask or self.mask).Cast(to=TensorProto.INT32)
        weights, bias = self.weights(WIDTH, 3 * WIDTH), self.weights(3 * WIDTH)
        return x.Attention(weights, bias, mask, num_heads=HEADS, unidirectional=self.causal, domain="com.microsoft")

    def lengths(self, x):
        return self.microsoft(x, self.mask.ReduceSum([1], keepdims=0))

    def first(self):
        return self.hidden.Gather(np.int64(0), axis=1).Tanh()

    def last(self):
        return self.linear(self.hidden).Slice([-1], [2**63 - 1], [1])

    def last_real(self):
        """As exports of decoders' classifiers have it."""
        places = self.graph.op("Range", np.int64(0), self.sizes.Gather(np.int64(1)), np.int64(1))
        last = (places * self.mask).ArgMax(axis=1, keepdims=1)
        return self.linear(self.hidden).GatherND(last, batch_dims=1)

    def mean(self):
        weights = self.mask.Unsqueeze([-1]).Expand(self.hidden.Shape()).Cast(to=TensorProto.FLOAT)
        return (self.hidden * weights).ReduceSum([1]) / weights.ReduceSum([1]).Clip(1e-9)

    def weighted(self):
        return self.mask.Cast(to=TensorProto.FLOAT).Unsqueeze([1]) @ self.hidden

    def largest(self):
        return self.mask.Equal(np.int64(0)).Unsqueeze([-1]).Where(-1e9, self.hidden).ReduceMax([1])

    def masked(self):
        return self.hidden * self.mask.Unsqueeze([-1]).Cast(to=TensorProto.FLOAT)

    def model(self, *outputs):
        graph = self.graph
        names = [output.name for output in outputs]
        return build_model(graph.nodes, graph.inputs, names, graph.constants, graph.opset, {"com.microsoft": 1})


def feeds_for(mask):
    return {"x0": randn(*mask.shape, WIDTH, seed=5), "x1": mask}


def rows_of_products(session, feeds, outputs=None):
    """How many rows each product with weights had in a run."""
    profile = _core.Profile()
    session._sess.run(outputs, feeds, None, False, profile)
    shapes = [event.outputs[0] for event in events_of(profile) if event.op.startswith("cpu:") and event.operations]
    return [int(np.prod([int(size) for size in shape.partition("[")[2].split(",")[:-1]])) for shape in shapes]


def check(model, *all_feeds, atol=2e-5):
    session, plain = load(model), load(model, PLAIN)
    for feeds in all_feeds or map(feeds_for, MASKS.values()):
        assert_same(session.run(None, feeds), plain.run(None, feeds), atol=atol)
    return session
