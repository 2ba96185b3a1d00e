"""BDMatch's step in plain PyTorch, with Pillow augmentation in a DataLoader. It prints the seconds that a step takes.

python benchmarks/torch_train_peer.py DEPTH WIDTH LABELED UNLABELED STEPS [STEM_STRIDE WEAK_APART]
"""

import copy
import math
import os
import random
import sys
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import nn
from torch.nn import functional

CLASSES, HEADS, STRENGTH, THRESHOLD = 6, 4, 0.5, 0.99


def enhance(kind: Any) -> Callable[[Image.Image, float], Image.Image]:
    return lambda image, m: kind(image).enhance(0.05 + 0.9 * m)


def affine(index: int, reach: float) -> Callable[[Image.Image, float], Image.Image]:
    def apply(image: Image.Image, m: float) -> Image.Image:
        matrix = [1.0, 0, 0, 0, 1, 0]
        matrix[index] = reach * (2 * m - 1)
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    return apply


OPERATIONS: list[Callable[[Image.Image, float], Image.Image]] = [
    lambda image, m: image,
    lambda image, m: ImageOps.autocontrast(image),
    lambda image, m: ImageOps.equalize(image),
    lambda image, m: ImageOps.posterize(image, 4 + int(5 * m)),
    lambda image, m: ImageOps.solarize(image, int(256 * m)),
    lambda image, m: image.rotate(60 * m - 30),
    *map(enhance, (ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness)),
    *(affine(index, reach) for index, reach in ((1, 0.3), (3, 0.3), (2, 9.6), (5, 9.6))),
]


def view(pixels: np.ndarray, strong: bool) -> torch.Tensor:
    left, top = random.randint(0, 8), random.randint(0, 8)
    image = Image.fromarray(np.pad(pixels, ((4, 4), (4, 4), (0, 0)), "reflect")).crop((left, top, left + 32, top + 32))
    image = ImageOps.mirror(image) if random.random() < 0.5 else image
    if strong:
        for operation in random.choices(OPERATIONS, k=3):
            image = operation(image, random.random())
        x, y, half = random.randrange(32), random.randrange(32), random.randrange(8)
        image.paste((125, 123, 114), (x - half, y - half, x + half, y + half))
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).float().div(255).sub(0.45).div(0.225)


class Views(torch.utils.data.Dataset):
    def __init__(self, strong: bool) -> None:
        self.strong, self.pixels = strong, np.random.default_rng(0).integers(0, 256, (2048, 32, 32, 3), dtype=np.uint8)

    def __len__(self) -> int:
        return 10**7

    def __getitem__(self, index: int) -> tuple[torch.Tensor, Any]:
        pixels = self.pixels[index % len(self.pixels)]
        return view(pixels, False), view(pixels, True) if self.strong else index % CLASSES


def activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels, momentum=0.001), nn.LeakyReLU(0.1, inplace=True))


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.activate = activation(before)
        first, second = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.residual = nn.Sequential(first, activation(after), second)
        self.shortcut = nn.Conv2d(before, after, 1, stride, bias=False) if before != after else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activated = self.activate(x)
        return self.residual(activated) + (self.shortcut(activated) if self.shortcut else x)


class Network(nn.Module):
    def __init__(self, depth: int, width: int, stem_stride: int) -> None:
        super().__init__()
        sizes = [16, 16 * width, 32 * width, e := 64 * width]
        blocks = [
            Block(after if index else before, after, 2 if group and not index else 1)
            for group, (before, after) in enumerate(pairwise(sizes))
            for index in range((depth - 4) // 6)
        ]
        stem = nn.Conv2d(3, 16, stem_stride + 2, stem_stride, 1, bias=False)
        self.backbone = nn.Sequential(stem, *blocks, activation(e))
        self.queries, self.query_map, self.key_map = (
            nn.Parameter(torch.randn(CLASSES, e)),
            nn.Linear(e, e),
            nn.Linear(e, e),
        )
        self.norm, self.rotation = nn.LayerNorm(e), nn.Linear(e, 4, bias=False)
        self.kernels = nn.Parameter(torch.randn(2, 2, CLASSES, e) * e**-0.5)
        self.biases = nn.Parameter(torch.zeros(2, 2, 1, CLASSES))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """The logits of the balanced and the standard group, (2, N, K)."""
        grid = self.backbone(images).flatten(2).transpose(1, 2)
        queries = self.query_map(self.queries).expand(len(grid), -1, -1)
        parts = (x.unflatten(-1, (HEADS, -1)).transpose(1, 2) for x in (queries, self.key_map(grid), grid))
        attended = functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
        features = self.norm(
            grid.mean(1, keepdim=True) + attended * functional.dropout(grid.new_ones(len(grid), 1, 1), 0.2)
        )
        units = torch.einsum("nke,guke->gunk", features, self.kernels) + self.biases
        return units[:, 0] - units[:, 1]


def seconds_per_step(
    depth: int, width: int, labeled: int, unlabeled: int, steps: int, stem_stride: int = 1, weak_apart: int = 0
) -> float:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    workers = max(1, min(12, (os.cpu_count() or 2) - 1))
    loaders = [
        torch.utils.data.DataLoader(Views(strong), size, num_workers=count, pin_memory=device == "cuda")
        for strong, size, count in ((False, labeled, max(1, workers // 6)), (True, unlabeled, workers))
    ]
    network = Network(depth, width, stem_stride).to(device)
    average, rate = copy.deepcopy(network).state_dict(), torch.full((CLASSES,), 0.5, device=device)
    optimizer = torch.optim.SGD(network.parameters(), 0.03, 0.9, weight_decay=5e-4, nesterov=True)
    bce, times, warm_up = functional.binary_cross_entropy_with_logits, [], max(1, steps // 3)
    for batches in zip(*loaders, strict=True):
        (x, y), (weak, strong) = ([part.to(device, non_blocking=True) for part in batch] for batch in batches)
        if weak_apart:
            with torch.no_grad():
                on_weak = network(weak)
            on_x, on_strong = network(torch.cat([x, strong])).split([labeled, unlabeled], dim=1)
        else:
            on_x, on_weak, on_strong = network(torch.cat([x, weak, strong])).split([labeled, unlabeled, unlabeled], 1)
        rate = 0.999 * rate + 0.001 * on_weak[0].detach().sigmoid().mean(0)
        turned = torch.cat([weak[:labeled].rot90(turn, (2, 3)) for turn in range(4)])
        turns = torch.arange(4, device=device).repeat_interleave(labeled)
        loss = functional.cross_entropy(network.rotation(network.backbone(turned).mean((2, 3))), turns)
        for group, strength in enumerate((STRENGTH, 0)):
            guess = (on_weak[group].detach() - strength * rate.logit()).sigmoid()
            claimed = guess.amax(1, keepdim=True) >= THRESHOLD
            targets, mask = functional.one_hot(guess.argmax(1), CLASSES) * claimed, claimed | (guess <= 1 - THRESHOLD)
            labels = functional.one_hot(y, CLASSES).float()
            loss = loss + bce(on_x[group] - strength * math.log(CLASSES - 1), labels, reduction="sum") / labeled
            loss = loss + bce(on_strong[group], targets.float(), mask.float(), reduction="sum") / unlabeled
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for name, value in network.state_dict().items():
            if value.is_floating_point():
                average[name].lerp_(value, 0.001)
        loss.item()
        times.append(perf_counter())
        if len(times) == warm_up + steps:
            break
    gaps = np.diff(times[warm_up - 1 :])
    # On a GPU the loader sets the pace, and it delivers in bursts.
    return float(np.mean(gaps) if device == "cuda" else median(gaps))


if __name__ == "__main__":
    print(seconds_per_step(*map(int, sys.argv[1:])), "cuda" if torch.cuda.is_available() else "cpu", torch.__version__)
