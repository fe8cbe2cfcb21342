"""Mixtures of experts, in the forms that model code gives them."""

import torch
from torch import nn

EXPERTS, CHOSEN, WIDTH, INNER = 4, 2, 16, 24


class Mixture(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.router = form, nn.Linear(WIDTH, EXPERTS)
        shapes = [(WIDTH, 2 * INNER), (2 * INNER,), (INNER, WIDTH)]
        self.up, self.bias, self.down = (nn.Parameter(torch.randn(EXPERTS, *shape) / 4) for shape in shapes)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, INNER), nn.GELU(), nn.Linear(INNER, WIDTH)) for _ in range(EXPERTS)
        )

    def forward(self, x):
        rows = x.reshape(-1, WIDTH)
        logits = self.router(rows)
        best, choices = logits.topk(CHOSEN)
        weights = best.softmax(-1)
        return self.form(self, x, rows, weights, choices, torch.zeros_like(logits).scatter(1, choices, weights))


def swiglu(h):
    gate, value = h.chunk(2, -1)
    return nn.functional.silu(gate) * value


def like_gpt_oss(self, x, rows, weights, choices, gate):
    h = torch.bmm(rows.repeat(EXPERTS, 1).view(EXPERTS, -1, WIDTH), self.up) + self.bias[..., None, :]
    first, second = h[..., ::2].clamp(max=7), h[..., 1::2].clamp(-7, 7)
    y = torch.bmm((second + 1) * (first * torch.sigmoid(first * 1.702)), self.down)
    batch = x.shape[0]
    return (y.view(EXPERTS, batch, -1, WIDTH) * gate.transpose(0, 1).view(EXPERTS, batch, -1)[..., None]).sum(0)


def like_llama_4(self, x, rows, weights, choices, gate):
    gated = rows.repeat(EXPERTS, 1) * gate.transpose(0, 1).reshape(-1, 1)
    return torch.bmm(swiglu(torch.bmm(gated.view(EXPERTS, -1, WIDTH), self.up)), self.down).sum(0)


def indexed(self, x, rows, weights, choices, gate):
    h = swiglu(torch.einsum("th,tkhi->tki", rows, self.up[choices]))
    return torch.einsum("tkh,tk->th", torch.einsum("tki,tkih->tkh", h, self.down[choices]), weights)


def stacked(self, x, rows, weights, choices, gate):
    return (torch.stack([layer(rows) for layer in self.layers], 1) * gate[..., None]).sum(1)


def looped(self, x, rows, weights, choices, gate):
    y = torch.zeros_like(x)
    for index, layer in enumerate(self.layers):
        y = y + layer(x) * (weights * (choices == index)).sum(-1).view(x.shape[0], -1, 1)
    return y
