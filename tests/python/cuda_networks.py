"""Small networks, written as exporters write them. Each function gives a model and its feeds."""

import numpy as np
from onnx import TensorProto, helper

from formulas import Formula, Wire
from support import randn

WIDTH, HEADS, SIZE, WORDS = 32, 4, 8, 50


class Network(Formula):
    low_bits = False

    def weights(self, *shape, fan=1):
        return (randn(*shape, seed=len(self.constants)) / fan**0.5).astype(self.dtype)

    def linear(self, x, inputs, outputs, bias=True):
        if self.low_bits:
            codes = np.random.default_rng(len(self.constants)).integers(0, 256, (outputs, inputs // 16, 8), np.uint8)
            scales = self.weights(outputs, inputs // 16, fan=20 * inputs)
            return x.MatMulNBits(codes, scales, K=inputs, N=outputs, block_size=16, domain="com.microsoft")
        product = x @ self.weights(inputs, outputs, fan=inputs)
        return product + self.weights(outputs, fan=9) if bias else product

    def conv(self, x, inputs, outputs, side, group=1, stride=1):
        kernel = self.weights(outputs, inputs // group, side, side, fan=side * side * inputs / group)
        return x.Conv(kernel, self.weights(outputs, fan=9), group=group, pads=[side // 2] * 4, strides=[stride] * 2)

    def in_heads(self, x, heads):
        shape = self.op("Concat", x.Shape(end=2), [heads, SIZE], axis=0)
        return x.Reshape(shape).Transpose(perm=[0, 2, 1, 3])

    def attend(self, query, key, value, mask):
        weights = (query @ key.Transpose(perm=[0, 1, 3, 2]) / SIZE**0.5 + mask).Softmax()
        return self.linear((weights @ value).Transpose(perm=[0, 2, 1, 3]).Reshape([0, 0, -1]), WIDTH, WIDTH)

    def as_float(self, x):
        return x.Cast(to=helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)))


def tokens(batch, length):
    return np.random.default_rng(length).integers(0, WORDS, (batch, length))


def encoder(dtype):
    net = Network(dtype)
    ids, mask = net.input(tokens(2, 7), ["b", "s"]), net.input(np.arange(7) < [[7], [4]], ["b", "s"])
    places = net.op("Slice", np.arange(99)[None], [0], ids.Shape(start=1), [1])
    x = net.op("Gather", net.weights(WORDS, WIDTH), ids) + net.op("Gather", net.weights(99, WIDTH), places)
    bias = (1 - net.as_float(mask.Unsqueeze([1, 2]))) * -10000

    def norm(x):
        centered = x - x.ReduceMean([-1])
        return centered / ((centered**2).ReduceMean([-1]) + 1e-3).Sqrt() * net.weights(WIDTH) + net.weights(WIDTH)

    for _ in range(2):
        x = norm(x + net.attend(*(net.in_heads(net.linear(x, WIDTH, WIDTH), HEADS) for _ in "qkv"), bias))
        wide = net.linear(x, WIDTH, 48)
        x = norm(net.linear(wide * ((wide / 2**0.5).Erf() + 1) * 0.5, 48, WIDTH) + x)
    return net.model(x, net.linear(x.Gather(np.int64(0), axis=1), WIDTH, 3).Tanh()), net.feeds


def convolutional(dtype):
    net = Network(dtype)
    x = net.conv(net.input(randn(2, 3, 17, 15, dtype=dtype), ["b", 3, "h", "w"]), 3, 8, 5, stride=2).Relu()
    x = x.MaxPool(kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = (net.conv(net.conv(net.conv(x, 8, 4, 1).Relu(), 4, 4, 3).Relu(), 4, 8, 1) + x).Relu()
    x = net.conv(net.conv(net.conv(x, 8, 24, 1).Clip(0, 6), 24, 24, 3, group=24).Clip(0, 6), 24, 8, 1) + x
    return net.model(x.GlobalAveragePool().Flatten().Gemm(net.weights(5, 8), net.weights(5), transB=1)), net.feeds


def detector(dtype):
    """A feature pyramid, and a head that gives its best boxes and their classes."""
    net, classes = Network(dtype), 3
    x = net.input(randn(2, 3, 12, 12, dtype=dtype), ["b", 3, 12, 12])
    fine = net.conv(x.Pad([0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), 3, 8, 3, stride=2).Slice([1, 1], [7, 7], [2, 3])
    coarse = net.conv(fine * fine.Sigmoid(), 8, 8, 3, stride=2).Resize(None, np.float32([1, 1, 2, 2]))
    found = net.conv(fine.Concat(coarse, axis=1), 16, 4 + classes, 1).Reshape([0, 0, -1]).Transpose(perm=[0, 2, 1])
    # Scores lie further apart than rounding could move them.
    offsets = np.random.default_rng(0).permutation(36 * classes).reshape(36, classes).astype(dtype)
    scores = found.Slice([4], [99], [2]).Sigmoid() * 0.25 + offsets
    net.nodes.append(helper.make_node("TopK", [scores.Flatten().name, net.name_of([5])], ["best", "places"]))
    best, places = Wire(net, "best"), Wire(net, "places")
    boxes = found.Slice([0], [4], [2]).GatherElements((places / [classes]).Unsqueeze([2]).Tile([1, 1, 4]), axis=1)
    return net.model(boxes, best, places.Mod([classes]), scores.ArgMax(axis=2)), net.feeds


def unet(dtype):
    net = Network(dtype)

    def block(x, inputs, outputs, stride=1):
        y = net.conv(x, inputs, outputs, 3, stride=stride)
        y = y.GroupNormalization(net.weights(outputs), net.weights(outputs), num_groups=2)
        return y * y.Sigmoid()

    first = block(net.input(randn(2, 3, 8, 8, dtype=dtype), ["b", 3, "h", "w"]), 3, 4)
    second = block(first, 4, 8, stride=2)
    bottom = net.conv(second, 8, 8, 3, stride=2).InstanceNormalization(net.weights(8), net.weights(8))
    weights = bottom.Einsum(bottom, equation="bchw,bdhw->bcd").Softmax()
    up = weights.Einsum(bottom, equation="bcd,bdhw->bchw").ConvTranspose(net.weights(8, 4, 2, 2, fan=8), strides=[2, 2])
    doubled = block(up.Concat(second, axis=1), 12, 4).Resize(None, np.float32([1, 1, 2, 2]), mode="linear")
    return net.model(net.conv(doubled + first, 4, 2, 1)), net.feeds


def decoder_in_4_bits(dtype):
    return decoder(dtype, low_bits=True)


def decoder(dtype, low_bits=False):
    net, key_heads = Network(dtype), 2
    net.low_bits = low_bits
    ids = net.input(tokens(2, 5), ["b", "s"])
    pasts = [net.input(np.zeros((2, key_heads, 0, SIZE), dtype), ["b", key_heads, "p", SIZE]) for _ in range(4)]
    first, count = pasts[0].Shape().Gather(np.int64(2)), ids.Shape().Gather(np.int64(1))
    places, keys = (net.op("Range", start, first + count, np.int64(1)) for start in (first, np.int64(0)))
    mask = keys.LessOrEqual(places.Unsqueeze([1])).Where(0, -np.inf)
    angles = places.Cast(to=TensorProto.FLOAT).Unsqueeze([1]) * np.tile(np.float32([1, 0.3, 0.1, 0.03]), 2)
    cosines, sines = net.as_float(angles.Cos()), net.as_float(angles.Sin())

    def norm(x):
        return x * ((x**2).ReduceMean([-1]) + 1e-3).Sqrt().Reciprocal() * net.weights(WIDTH)

    def turn(x):
        return x * cosines + x.Slice([4], [8], [3]).Neg().Concat(x.Slice([0], [4], [3]), axis=-1) * sines

    def repeat(x):
        batch, length = x.Shape(end=1), x.Shape(start=2, end=3)
        wide = x.Unsqueeze([2]).Expand(batch.Concat([key_heads, 2], length, [SIZE], axis=0))
        return wide.Reshape(batch.Concat([HEADS], length, [SIZE], axis=0))

    x, presents = net.op("Gather", net.weights(WORDS, WIDTH), ids), []
    for past_key, past_value in zip(pasts[::2], pasts[1::2], strict=True):
        y = norm(x)
        query, key, value = (net.in_heads(net.linear(y, WIDTH, n * SIZE, False), n) for n in (HEADS, 2, 2))
        presents += [past_key.Concat(turn(key), axis=2), past_value.Concat(value, axis=2)]
        x = x + net.attend(turn(query), *map(repeat, presents[-2:]), mask)
        y = norm(x)
        gate, up = (net.linear(y, WIDTH, 48, False) for _ in range(2))
        x = x + net.linear(gate * gate.Sigmoid() * up, 48, WIDTH, False)
    return net.model(net.linear(norm(x), WIDTH, WORDS, False), *presents), net.feeds
