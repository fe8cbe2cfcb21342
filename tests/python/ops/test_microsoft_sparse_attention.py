"""SparseAttention against onnxruntime, which runs it only with each past and its present in one buffer."""

import numpy as np
import onnxruntime
import pytest

from support import assert_same, load, randn, run_node, single_node

OP = "com.microsoft:SparseAttention"
HEADS, KEY_HEADS, SIZE, BLOCK, CAPACITY = 4, 2, 16, 16, 64
SETTINGS = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "sparse_block_size": BLOCK}
ROW_STARTS = np.int32([[0, 1, 3, 5, 8], [0, 1, 2, 4, 6]])
COLUMNS = np.int32([[0, 0, 1, 1, 2, 1, 2, 3], [0, 1, 0, 2, 1, 3, 0, 0]])


def inputs_of(tokens, counts, packed=False):
    projected = [randn(2, tokens, heads * SIZE, seed=i) for i, heads in enumerate([HEADS, KEY_HEADS, KEY_HEADS])]
    if packed:
        projected = [np.concatenate(projected, -1), None, None]
    pasts = [randn(2, KEY_HEADS, CAPACITY, SIZE, seed=i) for i in range(2)]
    tables = [function(randn(CAPACITY, SIZE // 2)) for function in (np.cos, np.sin)]
    return [*projected, *pasts, ROW_STARTS, COLUMNS, np.int32([max(counts)]), np.int32(counts), *tables]


def with_shared_buffers(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in feeds.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("out0")
    binding.bind_ortvalue_output("out1", values["in3"])
    binding.bind_ortvalue_output("out2", values["in4"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize(("tokens", "counts"), [(55, [55, 55]), (40, [40, 21]), (1, [49, 17]), (1, [64, 64])])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("settings", [{"scale": 0.4}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1}])
def test_sparse_attention(tokens, counts, packed, settings):
    inputs = inputs_of(tokens, counts, packed)
    options = {"outputs": 3, "opset": 21, **SETTINGS, **settings}
    models = [single_node(OP, inputs, free=free, **options) for free in (False, True)]
    results = [load(model).run(None, feeds) for model, feeds in models]
    # onnxruntime mixes up the sequences of a batch whose lengths differ, so it gets each alone and without padding.
    for entry, count in enumerate(counts):
        alone = [x if x is None else x[entry : entry + 1, :count] for x in inputs[:3]]
        alone += [*(x[entry : entry + 1] for x in inputs[3:5]), *inputs[5:7], *[np.int32([count])] * 2, *inputs[9:]]
        expected = with_shared_buffers(*single_node(OP, alone, **options))
        for actual in results:
            assert [y.shape[1:] for y in actual[1:]] == [y.shape[1:] for y in expected[1:]]
            assert_same([y[entry, ..., :count, :] for y in actual], [y[0, ..., :count, :] for y in expected])


def test_a_prompt_in_two_parts():
    inputs, options = inputs_of(50, [50, 50]), {"outputs": 3, "do_rotary": 1, **SETTINGS}
    whole = run_node(OP, inputs, **options)[0]
    pasts = inputs[3:5]
    for start, end in [(0, 21), (21, 50)]:
        lengths = np.int32([end]), np.int32([end, end])
        part = [*(x[:, start:end] for x in inputs[:3]), *pasts, *inputs[5:7], *lengths, *inputs[9:]]
        y, *pasts = run_node(OP, part, **options)
        assert_same(y, whole[:, start:end], 0, 0)


@pytest.mark.parametrize(
    ("index", "value", "reason"),
    [
        (5, ROW_STARTS[:, :3], "covers 2 blocks"),
        (5, ROW_STARTS * 9, "a layout has 8 column indices"),
        (5, -ROW_STARTS, "block_row_indices holds"),
        (6, COLUMNS + 3, "block_col_indices holds"),
        (6, COLUMNS[:1], "a row for each layout"),
        (7, np.int32([65]), "that the cache holds"),
        (8, np.int32([40, 0]), "key_total_sequence_lengths holds 0"),
        (8, np.int32([41, 40]), "key_total_sequence_lengths holds 41"),
        (4, randn(2, KEY_HEADS, 60, SIZE), "past_value"),
        (4, None, "input 4 is missing"),
        (10, None, "needs cos_cache and sin_cache"),
    ],
)
def test_refusals(index, value, reason):
    inputs = inputs_of(1, [40, 40])
    inputs[index] = value
    with pytest.raises(Exception, match=reason):
        run_node(OP, inputs, outputs=3, do_rotary=1, **SETTINGS)
