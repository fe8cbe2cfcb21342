"""Random graphs, rich in patterns that can almost be fused, give the same answers optimised and not."""

import math

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ortolan
from formulas import Formula
from support import as_dtype, assert_same, load, peer, randn, retyped

WIDTH = 4
PLAIN = ortolan.GraphOptimizationLevel.ORT_DISABLE_ALL


class Grower:
    """Adds blocks that keep the shape [batch, length, WIDTH], and may leak an inner value to a later reader."""

    def __init__(self, draw):
        self.draw, self.graph, self.leaked = draw, Formula(), []
        self.values = [self.graph.input(randn(1, 1, WIDTH), ["batch", "length", WIDTH]) for _ in range(2)]

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def weights(self, *shape):
        return randn(*shape, seed=self.draw(st.integers(0, 3))) / 2

    def operand(self):
        return self.weights(*self.pick((), (1,), (WIDTH,), (1, 1, WIDTH), (1, 1)))

    def inner(self, wire):
        if self.draw(st.integers(0, 9)) == 0:
            self.leaked.append(wire)
        return wire

    def product(self, *factors):
        first, *rest = self.draw(st.permutations(factors))
        for factor in rest:
            first = self.inner(self.graph.op("Mul", first, factor))
        return first

    def gelu(self, x):
        erf = self.inner((x / self.pick(math.sqrt(2), math.sqrt(2), 1.5)).Erf())
        return self.product(self.pick(x, x, self.values[0]), erf + self.pick(1, 1, 2), self.pick(0.5, 0.5, 1))

    def swish(self, x):
        return self.product(x, self.inner(self.pick(x, x * 1.7, x / 3, self.values[1]).Sigmoid()))

    def norm(self, x):
        axes = self.pick([-1], [2], [-1], [1, 2], [1], [0, 2])
        deviation = self.pick(x, self.inner(x - x.ReduceMean(axes)))
        variance = self.pick(deviation**2, deviation * deviation).ReduceMean(self.pick(axes, axes, [-1]))
        root = self.inner((variance + 0.1).Sqrt())
        return self.pick(deviation / root, deviation * root.Reciprocal()) * self.operand() + self.operand()

    def linear(self, x):
        return self.tail(self.inner(x @ self.weights(WIDTH, WIDTH)), self.operand, self.pick(*self.values))

    def tail(self, y, operand, residual):
        steps = [lambda y: y + operand(), lambda y: y * operand(), lambda y: y / 2, lambda y: residual + y]
        steps += [lambda y: y.Relu(), lambda y: y.Tanh(), lambda y: y.Clip(-1, 2), lambda y: y + y]
        for step in self.draw(st.lists(st.sampled_from(steps), max_size=3)):
            y = self.inner(step(y))
        return y

    def convolution(self, x):
        image = y = x.Transpose(perm=[0, 2, 1])
        for _ in range(self.pick(1, 2)):
            groups, before = self.pick(1, 2, WIDTH), self.pick(0, 1)
            padded = self.inner(y.Pad([0, 0, before + 1, 0, 0, 0], self.pick(None, 0, 1)))
            y = self.inner(padded.Conv(self.weights(WIDTH, WIDTH // groups, 3), group=groups, pads=[1 - before, 1]))
            y = self.tail(y, lambda: self.weights(*self.pick((), (WIDTH, 1), (1, WIDTH, 1))), y).Slice(
                [1], [2**63 - 1], [2]
            )
            y = self.pick(y, y + image)
        return y.Transpose(perm=[0, 2, 1])

    def attention(self, x):
        other = self.pick(x, x, *self.values)

        def heads(source, order):
            shape = source.Shape(end=2).Concat([2, WIDTH // 2], axis=0)
            return self.inner(source @ self.weights(WIDTH, WIDTH)).Reshape(shape, allowzero=1).Transpose(perm=order)

        scores = self.inner((heads(x, [0, 2, 1, 3]) * self.pick(1, 0.5)) @ heads(other, [0, 2, 3, 1])) / self.pick(1, 2)
        mask = self.pick(*self.values).ReduceSum([2], keepdims=0).Unsqueeze([1, 2])
        hidden = self.values[1].Gather(np.int64(0), axis=2).Less(0.3).Unsqueeze([1, 2])
        padding = hidden.Where(self.pick(-1e4, -1e4, -2), 0)
        filled = [hidden.Where(-1e4, scores), hidden.Not().Where(scores + mask, self.pick(-3, -1e4))]
        masked = self.pick(scores, scores + mask, mask + scores, scores + padding, scores + mask + padding, *filled)
        weights = self.inner(masked.Softmax(axis=self.pick(-1, 3, -1, 2)))
        mixed = (weights @ heads(other, [0, 2, 1, 3])).Transpose(perm=[0, 2, 1, 3])
        return mixed.Reshape(mixed.Shape(end=2).Concat([WIDTH], axis=0), allowzero=1)

    def reshuffle(self, x):
        rows = x.Shape(end=1) * x.Shape().Gather([1])
        flat = self.inner(x.Reshape(rows.Concat([WIDTH], axis=0), allowzero=1))
        return flat.Slice([-1], [-(2**63)], [self.pick(0, 1)], [-1]).Reshape(x.Shape(), allowzero=1)

    def head(self, x):
        """Reads all tokens, a few, or those that are not padding."""
        real = self.values[1].Slice([0], [1], [2]).GreaterOrEqual(0.3)
        ends = [x.Gather(np.int64(0), axis=1), x.Gather(np.int64(-1), axis=1), x.Slice([-2], [2**63 - 1], [1])]
        return self.pick(
            x, x, x, *ends, x.Slice([1], [3], [1]), (x * real.CastLike(x)).ReduceSum([1]), real.Where(x, 0)
        )

    def grow(self):
        blocks = [self.gelu, self.swish, self.norm, self.linear, self.convolution, self.attention, self.reshuffle]
        for _ in range(self.draw(st.integers(1, 5))):
            self.values.append(self.pick(*blocks)(self.pick(self.values[-1], *self.values)))
        return self.graph.model(self.head(self.values[-1]), *{wire.name: wire for wire in self.leaked}.values())


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_optimising_changes_no_answer(data):
    model = Grower(data.draw).grow()
    plain, optimised = load(model, PLAIN), load(model)
    sizes = st.tuples(st.integers(0, 3), st.integers(1, 9), st.booleans())
    for batch, length, broadcasts in [(2, 5, False), *data.draw(st.lists(sizes, max_size=3))]:
        feeds = {"x0": randn(batch, length, WIDTH), "x1": randn(1 if broadcasts else batch, length, WIDTH, seed=1)}
        untouched = {name: array.copy() for name, array in feeds.items()}
        expected = plain.run(None, feeds)
        for got, wanted in zip(optimised.run(None, feeds), expected, strict=True):
            assert_same(got, wanted, atol=1e-4 * np.abs(wanted).max(initial=1))
        assert_same(list(feeds.values()), list(untouched.values()), rtol=0, atol=0)


def awkward(draw, dtype, seed):
    """An input with stretches of zeros, of one number or of huge ones, or with NaN."""
    x = randn(2, 8, WIDTH, seed=seed, dtype=float)
    huge = [3e2, 1e4] if dtype == np.float16 else [1e4, 1e9, 1e20]
    changes = {"zero": lambda part: 0, "constant": lambda part: -0.7, "NaN": lambda part: np.nan}
    changes["huge"] = lambda part: part * draw(st.sampled_from(huge))
    stretches = st.sampled_from([np.s_[0], np.s_[1, :4], np.s_[0, 5:], np.s_[1, 3], np.s_[0, 2, 1], np.s_[:, :, 2]])
    for kind, stretch in draw(st.lists(st.tuples(st.sampled_from(list(changes)), stretches), max_size=2)):
        x[stretch] = np.clip(changes[kind](x[stretch]), -4 * huge[-1], 4 * huge[-1])
    return x.astype(dtype)


def largest_of_item(x, least):
    """So that a huge value excuses no error in another item of the batch."""
    return np.fmax.reduce(np.abs(x), axis=tuple(range(1, x.ndim)), keepdims=True, initial=least)


def assert_accurate(result, truth, doubt, tolerance):
    """NaN must spread as it truly does. Nothing is asked of an item that `doubt` leaves no digit of."""
    missing, scale = np.isnan(truth), largest_of_item(truth, 1)
    allowed = tolerance * scale + 30 * largest_of_item(np.where(missing, 0, np.nan_to_num(doubt, nan=np.inf)), 0)
    assert np.isnan(result[missing]).all()
    assert (missing | (allowed >= scale) | (np.abs(result - truth) <= allowed)).all()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_awkward_values_cost_no_more_accuracy_than_they_must(data):
    """The truth is the plain graph in float64. An error is excused as far as onnxruntime has one in float32, or as far
    as the truth moves when the inputs change by rounding."""
    dtype = data.draw(st.sampled_from([np.float32, np.float32, np.float16, ml_dtypes.bfloat16]))
    model = retyped(Grower(data.draw).grow(), np.float32, dtype)
    feeds = {f"x{i}": awkward(data.draw, dtype, i) for i in range(2)}
    single, single_feeds = retyped(model, dtype, np.float32), as_dtype(feeds, np.float32)
    exact, wide = load(retyped(model, dtype, np.float64), PLAIN), as_dtype(feeds, np.float64)
    nudged = {name: x * (1 + 1e-7 * randn(*x.shape, seed=2, dtype=float)) for name, x in wide.items()}
    plain, optimised = load(model, PLAIN).run(None, feeds), load(model).run(None, feeds)
    references = zip(exact.run(None, wide), exact.run(None, nudged), peer(single, single_feeds), strict=True)
    with np.errstate(invalid="ignore", over="ignore"):
        assert_same(plain, [each.astype(dtype) for each in load(single, PLAIN).run(None, single_feeds)], rtol=0, atol=0)
        for (truth, moved, theirs), *results in zip(references, plain, optimised, strict=True):
            doubt = np.where(np.isfinite(theirs.astype(dtype)), np.abs(theirs - truth) + np.abs(moved - truth), np.inf)
            for result in results:
                assert_accurate(result.astype(float), truth, doubt, max(1e-4, float(ml_dtypes.finfo(dtype).eps)))
