"""The three attention kernels: each against the CPU on ragged sizes, which is chosen, and shared buffers."""

import re
from pathlib import Path

import numpy as np
import pytest

import ortolan
from cuda_support import FLASH, LEAN, LIBRARY, MATH, assert_close, each_float, on_cuda, ways_to_run
from processes import python
from support import Const, load, randn, single_node

GQA, MHA = "com.microsoft:GroupQueryAttention", "com.microsoft:MultiHeadAttention"
NAMES = {MATH: "MATH", FLASH: "FLASH_ATTENTION", LEAN: "LEAN_ATTENTION"}


@pytest.fixture
def kernels_run(monkeypatch, capfd):
    monkeypatch.setenv("ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO", "1")
    return lambda: re.findall(r"SdpaKernel=(\w+)", capfd.readouterr().err)


@pytest.fixture
def check(kernels_run):
    def run(kernels, op, *inputs, **attributes):
        model, feeds = single_node(op, inputs, free=True, **attributes)
        expected = load(model).run(None, feeds)
        for kernel in kernels:
            assert_close(on_cuda(model, sdpa_kernel=kernel, narrow_activations=1).run(None, feeds), expected)
            assert kernels_run() == [NAMES[kernel]]
        if len(ways_to_run(model)) > 1:
            assert_close(on_cuda(model).run(None, feeds), expected)
            assert len(kernels_run()) == 1

    return run


def heads(batch, count, tokens, size, dtype, seed=0):
    return randn(batch, count, tokens, size, dtype=dtype, seed=seed)


@each_float
@pytest.mark.parametrize(
    ("batch", "query_heads", "key_heads", "past", "size", "value_size"),
    [
        (1, 1, 1, 1, 4, 4),
        (1, 1, 1, 333, 64, 64),
        (2, 3, 3, 65, 32, 32),
        (1, 9, 3, 130, 64, 64),
        (3, 5, 1, 70, 20, 7),
        (1, 2, 2, 47, 128, 128),
        (1, 2, 1, 600, 3, 9),
        (7, 2, 2, 31, 80, 48),
    ],
)
def test_three_kernels_agree_on_one_token(check, batch, query_heads, key_heads, past, size, value_size, dtype):
    query = heads(batch, query_heads, 1, size, dtype)
    key, past_key = (heads(batch, key_heads, tokens, size, dtype, 1) for tokens in (1, past))
    value, past_value = (heads(batch, key_heads, tokens, value_size, dtype, 2) for tokens in (1, past))
    check(NAMES, "Attention", query, key, value, None, past_key, past_value, is_causal=1, outputs=3)


@each_float
@pytest.mark.parametrize(
    ("queries", "keys", "size", "value_size", "attributes"),
    [
        (5, 3, 8, 8, {}),
        (67, 67, 32, 32, {"is_causal": 1}),
        (17, 131, 64, 40, {"scale": 0.2}),
        (9, 35, 128, 128, {"softcap": 1.5}),
        (70, 90, 13, 5, {"left_window_size": 3, "right_window_size": 9}),
    ],
)
def test_two_kernels_agree_on_many_tokens(check, queries, keys, size, value_size, attributes, dtype):
    query, key = heads(1, 2, queries, size, dtype), heads(1, 1, keys, size, dtype, 1)
    check([MATH, FLASH], "Attention", query, key, heads(1, 1, keys, value_size, dtype, 2), **attributes)


@each_float
@pytest.mark.parametrize("queries", [1, 5])
def test_masks_and_lengths(check, queries, dtype):
    kernels = NAMES if queries == 1 else [MATH, FLASH]
    inputs = [heads(2, 2, tokens, 16, dtype, seed) for seed, tokens in enumerate((queries, 150, 150))]
    flags = randn(2, 1, queries, 150) > 0
    flags[1, :, 0] = False
    for mask in (flags, randn(queries, 150, dtype=dtype), flags[..., :140], randn(2, 1, 9, dtype=dtype)):
        check(kernels, "Attention", *inputs, mask)
    check(kernels, "Attention", *inputs, None, None, None, np.array([150, 3]), is_causal=1, left_window_size=70)


@each_float
@pytest.mark.parametrize("queries", [1, 3])
def test_multi_head_attention(check, queries, dtype):
    kernels = NAMES if queries == 1 else [MATH, FLASH]
    fresh = [randn(2, queries, 24, dtype=dtype, seed=seed) for seed in range(3)]
    past = [heads(2, 3, 9 - queries, 8, dtype, seed) for seed in range(2)]
    flags, bias = (randn(2, 9) > -0.5).astype(np.int32), heads(1, 3, queries, 9, dtype)
    masks = [(None, bias), (flags, None), (np.int32([9, 4]), bias), (np.int32([9, 6, 2, 1]), None)]
    for padding, score_bias in masks:
        check(kernels, MHA, *fresh, None, padding, score_bias, *past, num_heads=3, unidirectional=1, outputs=3)


def grouped_inputs(lengths, queries, rows, dtype, seed=0):
    batch = len(lengths)
    fresh = [randn(batch, queries, count * 16, dtype=dtype, seed=seed + i) for i, count in enumerate((6, 2, 2))]
    past = [heads(batch, 2, rows, 16, dtype, i) for i in (3, 4)]
    return [*fresh, *past, np.int32(lengths) - 1, np.array(max(lengths), np.int32)]


@each_float
@pytest.mark.parametrize(
    ("lengths", "queries", "rows"), [([200, 1, 77], 1, 199), ([40, 9], 1, 64), ([5, 2], 5, 0), ([12], 4, 8)]
)
def test_group_query_attention(check, lengths, queries, rows, dtype):
    kernels = NAMES if queries == 1 else [MATH, FLASH]
    inputs, settings = grouped_inputs(lengths, queries, rows, dtype), {"num_heads": 6, "kv_num_heads": 2, "outputs": 3}
    table = [Const(function(randn(200, 4)).astype(dtype)) for function in (np.cos, np.sin)]
    check(kernels, GQA, *inputs, **settings)
    packed = np.concatenate(inputs[:3], axis=2)
    check(kernels, GQA, packed, None, None, *inputs[3:], *table, do_rotary=1, local_window_size=30, **settings)
    places, bias = np.arange(len(lengths) * queries).reshape(-1, queries), heads(1, 6, queries, max(lengths), dtype)
    check(kernels, GQA, *inputs, *table, places, bias, do_rotary=1, rotary_interleaved=1, **settings)


def grouped_step(length, seed):
    inputs = grouped_inputs([length, 3], 1, 80, np.float32, seed)
    return single_node(GQA, inputs, num_heads=6, kv_num_heads=2, outputs=3)


def multi_head_step(length, seed):
    fresh = [randn(2, 1, 32, seed=seed + i) for i in range(3)]
    past = [heads(2, 2, 80, 16, np.float32, i) for i in (3, 4)]
    inputs = [*fresh, None, None, None, *past, np.int32([length - 1])]
    return single_node(MHA, inputs, free=True, num_heads=2, outputs=3)


def bind_shared(session, feeds, caches):
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, caches[name]) if name in caches else binding.bind_cpu_input(name, array)
    binding.bind_output("out0")
    for name, cache in zip(("out1", "out2"), caches.values(), strict=True):
        binding.bind_ortvalue_output(name, cache)
    return binding


def device_caches(feeds):
    return {name: ortolan.OrtValue.ortvalue_from_numpy(x, "cuda") for name, x in feeds.items() if x.ndim == 4}


@pytest.mark.parametrize("step", [grouped_step, multi_head_step])
@pytest.mark.parametrize("kernel", NAMES)
def test_past_and_present_share_a_buffer(step, kernel):
    model, feeds = step(70, 0)
    session, caches = on_cuda(model, sdpa_kernel=kernel), device_caches(feeds)
    pasts = {name: feeds[name] for name in caches}
    for length in (70, 71, 72):
        feeds = step(length, length)[1] | pasts
        expected, *presents = load(model).run(None, feeds)
        binding = bind_shared(session, feeds, caches)
        session.run_with_iobinding(binding)
        assert_close([binding.get_outputs()[0].numpy()], [expected])
        for cache, present in zip(caches.values(), presents, strict=True):
            np.testing.assert_array_equal(cache.numpy()[:, :, :length], present[:, :, :length])
        pasts = dict(zip(caches, presents, strict=True))


@pytest.mark.parametrize("step", [grouped_step, multi_head_step])
def test_shared_buffer_is_not_copied(step, emulation):
    model, feeds = step(70, 0)
    session, caches = on_cuda(model), device_caches(feeds)
    binding, copied = bind_shared(session, feeds, caches), emulation.count("bytes copied")
    session.run_with_iobinding(binding)
    assert emulation.count("bytes copied") == copied
    for name, cache in caches.items():
        np.testing.assert_array_equal(cache.numpy()[:, :, 70:], feeds[name][:, :, 70:])


@pytest.mark.parametrize(
    ("step", "change", "message"),
    [
        (grouped_step, {"in5": np.int32([70, 70])}, "seqlens_k holds 70, but total_sequence_length is 70"),
        (grouped_step, {"in5": np.int32([-1, -1])}, "seqlens_k holds -1, but total_sequence_length is 70"),
        (multi_head_step, {"in8": np.int32([80])}, "a shared buffer of 80 rows cannot hold 81 tokens"),
    ],
)
def test_bad_length_leaves_a_shared_buffer_alone(step, change, message):
    model, feeds = step(70, 0)
    session, caches = on_cuda(model), device_caches(feeds)
    with pytest.raises(Exception, match=message):
        session.run_with_iobinding(bind_shared(session, feeds | change, caches))
    for name, cache in caches.items():
        np.testing.assert_array_equal(cache.numpy(), feeds[name])


@pytest.mark.parametrize(
    ("option", "variables", "queries", "keys", "size", "kernel"),
    [
        (0, {}, 1, 100, 8, LEAN),
        (0, {}, 1, 9, 8, FLASH),
        (0, {}, 2, 100, 8, FLASH),
        (0, {}, 2, 9, 160, MATH),
        (0, {}, 1, 100, 160, MATH),
        (0, {"ORT_ENABLE_LEAN_ATTENTION": "1"}, 1, 9, 8, LEAN),
        (0, {"ORT_ENABLE_LEAN_ATTENTION": "1"}, 1, 1, 8, FLASH),
        (0, {"ORT_ENABLE_LEAN_ATTENTION": "0"}, 1, 100, 8, FLASH),
        (0, {"ORT_DISABLE_FLASH_ATTENTION": "1"}, 2, 9, 8, MATH),
        (FLASH, {"ORT_ENABLE_LEAN_ATTENTION": "1"}, 1, 100, 8, FLASH),
        (2, {}, 2, 9, 8, FLASH),
        (LEAN, {}, 2, 9, 8, MATH),
        (LEAN | FLASH, {}, 1, 9, 8, LEAN),
        (LEAN | FLASH, {}, 2, 9, 8, FLASH),
    ],
)
def test_choice_of_kernel(kernels_run, monkeypatch, option, variables, queries, keys, size, kernel):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    model, feeds = single_node("Attention", [randn(1, 1, tokens, size) for tokens in (queries, keys, keys)])
    assert_close(on_cuda(model, sdpa_kernel=option).run(None, feeds), load(model).run(None, feeds))
    assert kernels_run() == [NAMES[kernel]]


def test_lean_attention_gives_equal_bits_in_every_run():
    model, feeds = single_node("Attention", [randn(1, 2, tokens, 32) for tokens in (1, 700, 700)])
    session = on_cuda(model, sdpa_kernel=LEAN)
    assert len({session.run(None, feeds)[0].tobytes() for _ in range(3)}) == 1


def test_benchmark_runs_and_its_contenders_agree():
    script = Path(__file__).parents[3] / "benchmarks/gpu_attention.py"
    done = python(script, "2,40,2,16", "--library", LIBRARY, "--runs", 1, "--alone")
    assert (done.returncode, done.stdout.count("| (2, 40, 2, 16) |")) == (0, 1), done.stderr
