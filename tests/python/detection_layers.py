"""Two layers of a detector, computed with plain PyTorch, that both of its exporters write as single ONNX nodes."""

import torch
from onnxscript import opset18
from torch.nn import functional

OVERLAP, MOST_BOXES, BINS, SAMPLES = 0.3, 100, 3, 2


@torch.library.custom_op("detection::suppress", mutates_args=())
def suppress(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Boxes are [1, n, 4] and scores [1, 1, n]. Each row of the result is a batch, a class and a box."""
    low, high = boxes[0, :, :2], boxes[0, :, 2:]
    areas = (high - low).prod(-1)
    shared = (torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)).clamp(min=0).prod(-1)
    clash = shared / (areas[:, None] + areas - shared) > OVERLAP
    kept = []
    for box in scores.flatten().argsort(descending=True).tolist():
        if not clash[box, kept].any():
            kept.append(box)
    return torch.tensor([[0, 0, box] for box in kept])


@torch.library.custom_op("detection::align", mutates_args=())
def align(features: torch.Tensor, boxes: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    """The mean of the bilinear samples in each bin of each box."""
    steps = (torch.arange(BINS * SAMPLES) + 0.5) / (BINS * SAMPLES)
    x, y = (torch.lerp(boxes[:, [axis]], boxes[:, [axis + 2]], steps) / features.shape[3 - axis] for axis in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1) * 2 - 1
    return functional.avg_pool2d(functional.grid_sample(features[images], grid, "bilinear", "border", False), SAMPLES)


suppress.register_fake(lambda boxes, _: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), 3).long())
align.register_fake(lambda features, boxes, _: features.new_empty(boxes.shape[0], features.shape[1], BINS, BINS))

ALIGN_ATTRIBUTES = {"output_height": BINS, "output_width": BINS, "sampling_ratio": SAMPLES}


def suppress_for_dynamo(boxes, scores):
    return opset18.NonMaxSuppression(boxes, scores, [MOST_BOXES], [OVERLAP])


def align_for_dynamo(features, boxes, images):
    return opset18.RoiAlign(features, boxes, images, **ALIGN_ATTRIBUTES)


def suppress_for_torchscript(graph, boxes, scores):
    limits = [graph.op("Constant", value_t=torch.tensor([limit])) for limit in (MOST_BOXES, OVERLAP)]
    return graph.op("NonMaxSuppression", boxes, scores, *limits)


def align_for_torchscript(graph, *inputs):
    return graph.op("RoiAlign", *inputs, **{f"{name}_i": value for name, value in ALIGN_ATTRIBUTES.items()})


TRANSLATIONS = {
    torch.ops.detection.suppress.default: suppress_for_dynamo,
    torch.ops.detection.align.default: align_for_dynamo,
}
torch.onnx.register_custom_op_symbolic("detection::suppress", suppress_for_torchscript, 18)
torch.onnx.register_custom_op_symbolic("detection::align", align_for_torchscript, 18)
