"""Weights and activations of 8 bits, with the activations' ranges taken from real inputs."""

import enum
import itertools
import json
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto

from ortolan._errors import InvalidArgument
from ortolan._files import replacing

from ._builder import Progress
from ._calibration import CalibrationDataReader, CalibrationMethod, Feeds, Range, choose_range, observe, with_headroom
from ._folding import folded
from ._halves import as_they_were, narrowed, widened
from ._int8_graph import FIRST_OPSET, LINK_TYPES, Form, Int8Graph, values_of
from ._layers import LAYER_TYPES, Index, Selection, find_layers
from ._model import op_of
from ._opsets import with_opset
from ._result import write
from ._rounding import IntegerType, QuantType, WeightRounder
from ._smoothing import equalized, input_axes, smoothed
from ._storage import Path, load, require_spared, save

FIRST_OPSET_OF_16_BITS = 21
OPTIONS = (
    "ActivationSymmetric",
    "CalibMovingAverage",
    "CalibMovingAverageConstant",
    "CalibPercentile",
    "CalibTensorRangeSymmetric",
    "MatMulConstBOnly",
    "MinimumRealRange",
    "OpTypesToExcludeOutputQuantization",
    "SmoothQuant",
    "WeightSymmetric",
    # These two bound onnxruntime's memory. Here the values of only one run are ever held.
    "CalibMaxIntermediateOutputs",
    "CalibStridedMinMax",
)


class QuantFormat(enum.Enum):
    QOperator = 0
    QDQ = 1


def quantize_static(
    model_input: Path | ModelProto,
    model_output: Path,
    calibration_data_reader: CalibrationDataReader | Iterable[Feeds] | None = None,
    quant_format: enum.Enum = QuantFormat.QDQ,
    op_types_to_quantize: Collection[str] | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    activation_type: enum.Enum = QuantType.QInt8,
    weight_type: enum.Enum = QuantType.QInt8,
    nodes_to_quantize: Collection[str] | None = None,
    nodes_to_exclude: Collection[str] | None = None,
    use_external_data_format: bool = False,
    calibrate_method: enum.Enum = CalibrationMethod.MinMax,
    calibration_providers: Any = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: Path | None = None,
    *,
    progress: Progress | None = None,
) -> int:
    """Takes the arguments of onnxruntime's function, and returns how many nodes it has quantised."""
    extra, method = dict(extra_options or {}), _name_in(CalibrationMethod, calibrate_method, "calibrate_method")
    form = _form_of(quant_format, activation_type, weight_type, per_channel, reduce_range, extra)
    if not 0 < extra.get("CalibPercentile", 100) <= 100:
        raise InvalidArgument(f"CalibPercentile must be above 0 and at most 100, got {extra['CalibPercentile']}")
    ignored = [key for key in extra if key not in OPTIONS]
    ignored += [op_type for op_type in op_types_to_quantize or () if op_type not in (*LAYER_TYPES, *LINK_TYPES)]
    if ignored:
        warnings.warn(f"quantize_static ignores {', '.join(ignored)}", stacklevel=2)

    smooths = bool(extra.get("SmoothQuant"))
    cached = calibration_cache_path if calibration_cache_path and os.path.exists(calibration_cache_path) else None
    first, samples = ({}, iter(())) if cached and not smooths else _samples_of(calibration_data_reader)
    original = load(model_input, is_fed=first.__contains__)
    for path in filter(None, (model_output, calibration_cache_path)):
        require_spared(path, original.files)
    wide = form.activations.dtype.itemsize + form.rounder.type.dtype.itemsize > 2
    index = Index(folded(with_opset(widened(original), FIRST_OPSET_OF_16_BITS if wide else FIRST_OPSET)))
    # Softmax's small results would all round to zero.
    usual = [op_type for op_type in (*LAYER_TYPES, *LINK_TYPES) if op_type != "Softmax"]
    selection = Selection(op_types_to_quantize or usual, nodes_to_quantize, nodes_to_exclude)
    layers = selection.of(find_layers(index))
    if smooths:
        kept = list(samples)
        statistics = observe(index.model, kept, input_axes(layers), providers=calibration_providers)
        index, samples = Index(equalized(index, find_layers(index), with_headroom(statistics))), iter(kept)
        layers = selection.of(find_layers(index))

    link_types = set(LINK_TYPES) - ({"MatMul"} if extra.get("MatMulConstBOnly") else set())
    links = [node for node in index.nodes if op_of(node) in link_types and node in selection]
    if cached and not smooths:
        ranges = _read_cache(cached, method)
    else:
        axes = dict.fromkeys(values_of(layers, links)) | (input_axes(layers) if smooths else {})
        histograms = method in ("Entropy", "Percentile")
        statistics = observe(index.model, samples, axes, histograms=histograms, providers=calibration_providers)
        ranges = {name: choose_range(each, method, extra) for name, each in statistics.items()}
        layers = smoothed(layers, with_headroom(statistics)) if smooths else layers
        if calibration_cache_path and not smooths:
            _write_cache(calibration_cache_path, method, ranges)
    if least := extra.get("MinimumRealRange"):
        ranges = {name: (low, max(high, min(low, 0) + least)) for name, (low, high) in ranges.items()}

    graph = Int8Graph(index, form, ranges, layers, links, forced=bool(op_types_to_quantize or nodes_to_quantize))
    return write(original, graph.write(progress), graph.count, selection, model_output, use_external_data_format)


def quant_pre_process(
    input_model: Path | ModelProto,
    output_model_path: Path,
    *_: object,
    save_as_external_data: bool = False,
    **__: object,
) -> None:
    """Folds batch norms into convolutions. `quantize_static` does so too: this is for programs that call both."""
    model = folded(widened(load(input_model)))
    save(narrowed(model, as_they_were(model)), output_model_path, external=save_as_external_data)


def _name_in(kind: type[enum.Enum], member: object, argument: str) -> str:
    """`member` may belong to onnxruntime's enum of the same name."""
    if (name := getattr(member, "name", "")) not in kind.__members__:
        raise InvalidArgument(
            f"{argument} must be one of {kind.__name__}'s {', '.join(kind.__members__)}, got {member!r}"
        )
    return name


def _form_of(
    layout: object, activation: object, weight: object, per_channel: bool, reduce_range: bool, extra: Mapping[str, Any]
) -> Form:
    operators = _name_in(QuantFormat, layout, "quant_format") == "QOperator"
    symmetric = bool(extra.get("ActivationSymmetric"))
    activations = IntegerType.named(activation, "activation_type", wide=not operators, symmetric=symmetric)
    weights = IntegerType.named(weight, "weight_type", wide=not operators, reduce_range=reduce_range)
    if (activations.dtype.name, weights.dtype.name) == ("int8", "uint8"):
        raise InvalidArgument("onnxruntime has no kernels for activations of QInt8 with weights of QUInt8")
    weights = replace(weights, symmetric=bool(extra.get("WeightSymmetric", weights.dtype.kind == "i" or per_channel)))
    rounded = {*LAYER_TYPES, *LINK_TYPES} - set(extra.get("OpTypesToExcludeOutputQuantization", ()))
    return Form(activations, WeightRounder(weights, per_channel), operators, rounded)


def _samples_of(reader: Any) -> tuple[Feeds, Iterator[Feeds]]:
    """The first, and all of them."""
    if reader is None or isinstance(reader, str | Mapping) or not isinstance(reader, CalibrationDataReader | Iterable):
        raise InvalidArgument("calibration_data_reader must have a method get_next, or be a list of the inputs of runs")
    source: Iterator[Any] = iter(reader.get_next, None) if hasattr(reader, "get_next") else iter(reader)
    samples = itertools.takewhile(bool, source)  # onnxruntime also stops at an empty dict.
    if not isinstance(first := next(samples, None), Mapping):
        raise InvalidArgument(f"calibration_data_reader must give a dict of inputs at least once, but gave {first!r}")
    return first, itertools.chain([first], samples)


def _read_cache(path: Path, method: str) -> dict[str, Range]:
    """The file is in onnxruntime's format, where a number may be wrapped as an array."""

    def number(value: Any) -> float:
        return float(np.asarray(value["data"] if isinstance(value, dict) else value, np.float64).item())

    try:
        with open(path, "rb") as file:
            cache = json.load(file)
        made_with = cache["calibration_method"]["value"].rpartition(".")[2]
        ranges = {name: (number(each["lowest"]), number(each["highest"])) for name, each in cache["data"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidArgument(f'"{os.fsdecode(path)}" is not a calibration cache: {error!r}') from None
    if made_with != method or cache.get("smooth_quant"):
        raise InvalidArgument(f'"{os.fsdecode(path)}" was calibrated in another way than {method} alone: delete it')
    return {name: each for name, each in ranges.items() if np.isfinite(each).all()}


def _write_cache(path: Path, method: str, ranges: Mapping[str, Range]) -> None:
    cache = {
        "CLS": "TensorsData",
        "calibration_method": {"CLS": "CalibrationMethod", "value": f"CalibrationMethod.{method}"},
        "data": {name: {"CLS": "TensorData", "lowest": low, "highest": high} for name, (low, high) in ranges.items()},
    }
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with replacing(os.fsdecode(path)) as file:
        file.write(json.dumps(cache).encode())
