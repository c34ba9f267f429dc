"""Networks of kinds that people deploy and that `transformers` lacks. Their weights are seeded."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional


def _block(
    inputs: int, outputs: int, kernel: int, stride: int = 1, act: Any = nn.SiLU
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act())


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            first = _block(inputs, outputs, 3, act=nn.ReLU)
            return nn.Sequential(first, _block(outputs, outputs, 3, act=nn.ReLU))

        rising = widths[-2::-1]
        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in rising)
        self.up = nn.ModuleList(twice(2 * n, n) for n in rising)
        self.classes = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](x)]
        for layer in self.down[1:]:
            skips.append(layer(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, layer in zip(self.grow, self.up):
            x = layer(torch.cat([skips.pop(), grow(x)], 1))
        return self.classes(x)


class _Split(nn.Module):
    """Half of the channels go through a chain of bottlenecks, and every stage is joined."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = _block(inputs, outputs, 1), _block((2 + depth) * half, outputs, 1)
        pairs = ([_block(half, half, 3) for _ in range(2)] for _ in range(depth))
        self.chain = nn.ModuleList(nn.Sequential(*pair) for pair in pairs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for layer in self.chain:
            parts.append(parts[-1] + layer(parts[-1]))
        return self.last(torch.cat(parts, 1))


class _Suppress(torch.autograd.Function):
    """Only its export is meant. Tracing needs some selection, and takes the first box."""

    @staticmethod
    def forward(context: Any, boxes: Any, scores: Any, threshold: float) -> torch.Tensor:
        return torch.zeros(1, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, threshold: float) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([x])) for x in (100, 0.45, threshold))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class Detector(nn.Module):
    """In the style of the smallest YOLO. It gives the boxes that NonMaxSuppression keeps."""

    CLASSES, BINS = 80, 16
    #: About as many scores as a trained one gives above its threshold, for a busy street.
    CANDIDATES = 200

    def __init__(self) -> None:
        super().__init__()
        stages = ((16, 32, 1), (32, 64, 2), (64, 128, 2), (128, 256, 1))
        self.stem = _block(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_block(m, n, 3, 2), _Split(n, n, depth)) for m, n, depth in stages
        )
        self.narrow, self.pooled = _block(256, 128, 1), _block(512, 256, 1)
        self.finer = nn.ModuleList([_Split(384, 128), _Split(192, 64)])
        self.shrink = nn.ModuleList([_block(64, 64, 3, 2), _block(128, 128, 3, 2)])
        self.coarser = nn.ModuleList([_Split(192, 128), _Split(384, 256)])

        def head(inputs: int, outputs: int) -> nn.Module:
            layers = _block(inputs, outputs, 3), _block(outputs, outputs, 3)
            return nn.Sequential(*layers, nn.Conv2d(outputs, outputs, 1))

        self.sides = nn.ModuleList(head(n, 4 * self.BINS) for n in (64, 128, 256))
        self.classes = nn.ModuleList(head(n, self.CLASSES) for n in (64, 128, 256))
        # With the usual 1 and 0, sixty untrained layers make a rounding error 10,000 times larger,
        # and no two engines keep the same boxes.
        for norm in (x for x in self.modules() if isinstance(x, nn.BatchNorm2d)):
            nn.init.constant_(norm.weight, 0.5)
            nn.init.constant_(norm.bias, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        boxes, scores = [], []
        for level, sides, classes in zip(self._pyramid(x), self.sides, self.classes):
            height, width = map(int, level.shape[2:])
            cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T + 0.5
            bins = sides(level).reshape(1, 4, self.BINS, -1).softmax(2)
            reach = (bins * torch.arange(self.BINS).reshape(-1, 1)).sum(2)
            corners = torch.cat([cells - reach[:, :2], cells + reach[:, 2:]], 1)
            boxes.append(corners * (int(x.shape[2]) / height))
            scores.append(classes(level).flatten(2).sigmoid())
        candidates, joined = torch.cat(boxes, 2).transpose(1, 2), torch.cat(scores, 2)
        # A constant in ONNX. It lies between two scores, so that rounding decides nothing.
        threshold = float(joined.flatten().topk(self.CANDIDATES).values[-2:].mean())
        return candidates[0, _Suppress.apply(candidates, joined, threshold)[:, 2]]

    def _pyramid(self, x: torch.Tensor) -> list[torch.Tensor]:
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.narrow(levels.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        downwards = [self.pooled(torch.cat(pools, 1))]
        for layer in self.finer:
            grown = functional.interpolate(downwards[-1], scale_factor=2)
            downwards.append(layer(torch.cat([grown, levels.pop()], 1)))
        upwards = [downwards.pop()]
        for shrink, layer in zip(self.shrink, self.coarser):
            upwards.append(layer(torch.cat([shrink(upwards[-1]), downwards.pop()], 1)))
        return upwards


class Tagger(nn.Module):
    """Two bidirectional LSTM layers over words."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(20_000, 256)
        self.lstm = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(512, 32)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.tags(self.lstm(self.words(ids))[0])
