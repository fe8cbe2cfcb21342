"""Convolutions are rewritten into forms that do less work, and give the same answers."""

import re

import numpy as np
import pytest

import ortolan
from formulas import Formula, steps_of
from support import assert_same, load, peer, randn


def check(graph, y, steps, atol=2e-5):
    model = graph.model(y)
    assert_same(load(model).run(None, graph.feeds), peer(model, graph.feeds), rtol=1e-4, atol=atol)
    assert steps_of(model) == steps


def packed_bytes(graph, y):
    return sum(map(int, re.findall(r"uint8\[(\d+)\]", ortolan.describe_graph(graph.model(y).SerializeToString()))))


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ((2, 6, 9), (5, 16), {"strides": [8], "pads": [4, 4]}),
        ((1, 32, 70), (24, 6), {"strides": [2], "pads": [5, 3], "output_padding": [1]}),
        ((2, 6, 9), (2, 4), {"strides": [2], "group": 3}),
        ((2, 4, 5, 3), (3, 2, 2), {"strides": [2, 2]}),
        ((2, 4, 5, 3), (3, 4, 6), {"strides": [2, 3], "pads": [1, 0, 1, 7]}),
        ((1, 4, 5, 3), (2, 4, 4), {"strides": [2, 2], "pads": [1] * 4, "group": 4}),
        ((2, 4, 5, 3), (3, 4, 6), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 3, 4, 2), (3, 2, 3, 4), {"strides": [2, 1, 2], "pads": [0, 1, 1, 0, 1, 0]}),
    ],
)
def test_transposed_convolution_becomes_a_plain_one_with_its_activation(image, kernel, attributes):
    graph = Formula()
    x = graph.input(randn(*image), [None, image[1], *[None] * (len(image) - 2)])
    y = x.ConvTranspose(randn(image[1], *kernel), randn(kernel[0] * attributes.get("group", 1)), **attributes)
    check(graph, y.Relu(), ["cpu:Conv", "cpu:Interleave"], atol=1e-4)


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(1, 2, 3), (2, 2, 3), (19, 1, 1)])
def test_transposed_convolution_takes_any_window(groups, inputs, outputs):
    random = np.random.default_rng(groups)
    for _ in range(60):
        axes = random.integers(1, 4)
        kernel, strides, dilations = (
            random.choice(each, axes) for each in (range(1, 6), [1, 2, 2, 3], [1, 1, 1, 2, 3])
        )
        image, extra = random.integers(1, (0, 24, 9, 5)[axes], axes), random.integers(0, strides)
        whole = (image - 1) * strides + (kernel - 1) * dilations + 1 + extra
        before = random.integers(0, np.minimum(whole, 7))
        pads = [*before, *random.integers(0, np.minimum(whole - before, 7))]
        x, weights = randn(2, groups * inputs, *image), randn(groups * inputs, outputs, *kernel)
        x.flat[x.size // 3] = np.nan
        graph = Formula()
        attributes = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra}
        y = graph.input(x, [None, x.shape[1], *[None] * axes]).ConvTranspose(
            weights, randn(groups * outputs), group=groups, **attributes
        )
        model = graph.model(y.Abs())
        assert_same(load(model).run(None, graph.feeds), peer(model, graph.feeds))


@pytest.mark.parametrize(
    ("kernel", "stride", "steps"),
    [(2, 2, ["cpu:Conv", "cpu:Interleave"]), (3, 1, ["cpu:Conv"]), (3, 2, ["cpu:Conv"] * 4 + ["cpu:Interleave"])],
)
def test_transposed_convolution_takes_in_its_norm(kernel, stride, steps):
    graph = Formula()
    y = graph.input(randn(1, 4, 5, 6)).ConvTranspose(randn(4, 3, kernel, kernel), strides=[stride] * 2)
    y = (y + randn(3, 1, 1)).BatchNormalization(randn(3), randn(3, seed=1), randn(3, seed=2), randn(3) ** 2 + 1)
    check(graph, y, steps)


def fourier_rows(length, samples=None, bins=None, dtype=np.float64):
    samples, bins = samples or length, bins or length // 2 + 1
    angles = dtype(2 * np.pi / length) * np.outer(np.arange(bins), np.arange(samples)).astype(dtype)
    window = np.hanning(samples + 1)[:-1]
    return np.float32(np.cos(angles) * window), np.float32(-np.sin(angles) * window)


def power(x, rows, form):
    real, imaginary = rows
    bins, window = len(real), {"strides": [40], "pads": [7, 30]}
    if form == "products":
        frames = x.Slice([0], [3 * real.shape[1]], [2]).Reshape([2, 3, -1])
        return (frames @ real.T.copy()) ** 2 + (frames @ imaginary.T.copy()) ** 2
    if form == "two nodes":
        return x.Conv(imaginary[:, None], **window) ** 2 + x.Conv(real[:, None], **window) ** 2
    if form == "interleaved":
        both = x.Conv(np.stack(rows, 1).reshape(2 * bins, 1, -1), **window)
        return both.Reshape([2, bins, 2, -1]).ReduceSumSquare([2])
    both = x.Conv(np.concatenate(rows)[:, None], **window)
    return both.Slice([0], [bins], [1]) ** 2 + both.Slice([bins], [2 * bins], [1]) ** 2


@pytest.mark.parametrize("form", ["one node", "two nodes", "interleaved", "products"])
@pytest.mark.parametrize("sizes", [(64,), (75,), (128, 100), (80, 80, 80), (128, 128, 64), (74,)], ids=str)
def test_table_of_sines_becomes_a_fourier_transform(form, sizes):
    graph = Formula()
    model = graph.model(power(graph.input(randn(2, 1, 500), [2, 1, None]), fourier_rows(*sizes), form))
    assert_same(load(model).run(None, graph.feeds), peer(model, graph.feeds), atol=1e-4)
    assert steps_of(model).count("cpu:Spectrum") == 1
    assert not {"cpu:Conv", "cpu:Linear"} & set(steps_of(model))


def test_table_that_is_not_quite_sines_is_applied_as_it_is():
    changed = fourier_rows(128)
    changed[1][40, 77] += 1e-4
    for rows in [changed, fourier_rows(128, dtype=np.float32), (randn(65, 128), randn(65, 128, seed=1))]:
        graph = Formula()
        model = graph.model(power(graph.input(randn(2, 1, 500)), rows, "two nodes"))
        assert_same(load(model).run(None, graph.feeds), peer(model, graph.feeds), atol=1e-3)
        assert steps_of(model).count("cpu:Conv") == 1
        assert "cpu:Spectrum" not in steps_of(model)


@pytest.mark.parametrize("form", ["one node", "two nodes", "interleaved", "products"])
@pytest.mark.parametrize("damage", [None, "last element", "signs of a last half"])
def test_table_of_sines_is_examined_in_all_its_pieces(form, damage):
    rows = fourier_rows(1024)
    if damage == "last element":
        rows[0][-1, -2] += 1e-4
    if damage == "signs of a last half":
        rows[1][300, 512:] *= -1
    graph = Formula()
    model = graph.model(power(graph.input(randn(2, 1, 3100) / 32), rows, form))
    assert_same(load(model).run(None, graph.feeds), peer(model, graph.feeds), atol=1e-4)
    assert ("cpu:Spectrum" in steps_of(model)) == (damage is None)


def test_phase_of_a_constant_signal_is_not_left_to_a_fourier_transform():
    graph = Formula()
    x = graph.input(np.full((1, 1, 500), 0.3, np.float32))
    real, imaginary = (x.Conv(rows[:, None], strides=[16]) for rows in fourier_rows(64))
    assert "cpu:Spectrum" not in steps_of(graph.model(real**2 + imaginary**2, (imaginary / real).Atan()))


def test_filters_of_one_signal_are_merged_with_their_biases():
    graph = Formula()
    x = graph.input(randn(2, 1, 6, 30))
    y = x.Conv(randn(3, 1, 2, 5), randn(3)).Concat(x.Conv(randn(7, 1, 2, 5)), axis=1)
    check(graph, y, ["cpu:Conv", "Split", "Concat"])


@pytest.mark.parametrize(
    "attributes",
    [{"pads": [2] * 4}, {"pads": [6, 4, 6, 4], "dilations": [3, 2]}, {"auto_pad": "SAME_LOWER", "strides": [2, 3]}],
)
def test_taps_that_read_only_padding_are_dropped(attributes):
    sizes = []
    for shape in ([None, 8, 2, 3], [None, 8, None, None]):
        graph = Formula()
        y = graph.input(randn(2, 8, 2, 3), shape).Conv(randn(16, 8, 5, 5), **attributes)
        check(graph, y, ["cpu:Conv"])
        sizes.append(packed_bytes(graph, y))
    assert sizes[0] < 0.7 * sizes[1]


def test_dead_channels_are_dropped_but_still_spread_infinity():
    sizes = []
    for tiny in (1e-40, 1e-20):
        first, second = randn(96, 8, 1, 1), randn(20, 96, 1, 1)
        first[5:80] *= tiny
        second[:, 10:90] *= tiny
        graph = Formula()
        x = randn(1, 8, 3, 3)
        x[0, 2, 1, 1] = np.inf
        y = graph.input(x).Conv(first, randn(96)).Sigmoid().Conv(second)
        sizes.append(packed_bytes(graph, y))
        result, expected = load(graph.model(y)).run(None, graph.feeds)[0], peer(graph.model(y), graph.feeds)[0]
        # Subnormal weights are loaded as zero, and zero times infinity is NaN.
        assert np.isnan(result[0, :, 1, 1]).all() == (tiny == 1e-40)
        result[0, :, 1, 1] = expected[0, :, 1, 1]
        assert_same(result, expected)
    assert sizes[0] < 0.5 * sizes[1]


@pytest.mark.parametrize("constants", [(1,), (6, 1, 1)])
@pytest.mark.parametrize(
    ("kernel", "attributes", "steps"),
    [
        ((4, 6, 1, 1), {}, ["Relu", "cpu:Conv"]),
        ((4, 3, 3, 2), {"group": 2}, ["Relu", "cpu:Conv"]),
        ((6, 1, 3, 3), {"group": 6, "pads": [1] * 4}, ["cpu:ElementLoop", "cpu:Conv"]),
        ((4, 6, 3, 3), {"auto_pad": "SAME_UPPER"}, ["cpu:ElementLoop", "cpu:Conv"]),
    ],
)
def test_factor_and_shift_after_an_activation_go_into_the_next_convolution(constants, kernel, attributes, steps):
    graph = Formula()
    y = graph.input(randn(2, 6, 5, 7)).Relu() * (1 + randn(*constants) ** 2) + randn(*constants, seed=1)
    check(graph, y.Conv(randn(*kernel), randn(kernel[0]), **attributes), steps)


def test_shift_that_cancels_its_input_stays_outside_the_convolution():
    graph = Formula()
    y = graph.input(randn(1, 6, 5, 7) + 1e6).Relu() * 2 + -2e6
    check(graph, y.Conv(randn(4, 6, 1, 1)).Relu(), ["cpu:ElementLoop", "cpu:Conv"])


@pytest.mark.parametrize("pads", [0, 1])
@pytest.mark.parametrize("shifted", [False, True])
def test_factor_that_would_overflow_the_weights_stays_outside_the_convolution(pads, shifted):
    graph = Formula()
    y = graph.input(randn(1, 6, 5, 7) * 1e-37).Relu() * 1e37
    y = (y + 1 if shifted else y).Conv(randn(4, 6, 3, 3) * 100, pads=[pads] * 4)
    check(graph, y, ["cpu:ElementLoop", "cpu:Conv"], atol=2e-3)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("by", ["scales", "sizes"])
def test_channels_are_mixed_before_an_image_is_enlarged(mode, by):
    graph = Formula()
    small, large = graph.input(randn(2, 32, 3, 4)), graph.input(randn(2, 5, 6, 12))
    how = [np.float32([1, 1, 2, 3])] if by == "scales" else [None, [2, 32, 6, 12]]
    y = large.Concat(small.Resize(None, *how, mode=mode), axis=1).Conv(randn(7, 37, 1, 1), randn(7))
    check(graph, y.Relu(), ["cpu:Conv", "Resize", "cpu:Conv"])


def test_small_share_of_the_channels_is_enlarged_first():
    graph = Formula()
    small, large = graph.input(randn(1, 32, 2, 2)), graph.input(randn(1, 300, 4, 4))
    y = large.Concat(small.Resize(None, np.float32([1, 1, 2, 2])), axis=1).Conv(randn(7, 332, 1, 1) / 18)
    check(graph, y, ["Resize", "Concat", "cpu:Conv"])


def test_image_that_shrinks_is_resized_first():
    graph = Formula()
    y = graph.input(randn(1, 32, 8, 8), [1, 32, None, None]).Resize(None, np.float32([1, 1, 0.5, 0.5]))
    check(graph, y.Conv(randn(7, 32, 1, 1)), ["Resize", "cpu:Conv"])


@pytest.mark.parametrize("channels", [2, 21])
def test_mask_is_enlarged_in_the_layout_of_an_output(channels):
    graph = Formula()
    y = graph.input(randn(2, 24, 5, 6)).Conv(randn(channels, 24, 1, 1))
    check(graph, y.Resize(None, np.float32([1, 1, 4, 3]), mode="linear"), ["cpu:Conv", "Resize"])
