"""What a method supplies: views, heads, state and losses. Devices, checkpoints and logs are the trainer's job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from bdkeras.backbones.base import Features
from bdkeras.config import Settings as RunSettings
from bdkeras.data.schedule import View
from bdkeras.runtime import Tensor, Tensors
from bdkeras.section import Section

# Called with per-image uniform noise for the training network, and with None for the exported one.
Heads = Callable[[Features, Tensor | None], Tensors]
# Head outputs by view.
Outputs = dict[str, Tensors]

SEMI_SUPERVISED_VIEWS = {
    "labeled": View("labeled", "weak"),
    "weak": View("unlabeled", "weak"),
    "strong": View("unlabeled", "strong"),
}


@dataclass(frozen=True)
class Plan:
    """What is known when training starts."""

    class_counts: np.ndarray
    steps: int
    horizon_share: float
    pretrained: bool = False

    @property
    def head_initializer(self) -> str:
        """Fixed features cannot adapt to a random start, and a short run would not wash it out."""
        return "zeros" if self.pretrained else "glorot_normal"

    @property
    def num_classes(self) -> int:
        return len(self.class_counts)

    @property
    def horizon(self) -> float:
        """The most steps that an average or a warm-up may span; longer would leave a short run untrained."""
        return max(1.0, self.steps * self.horizon_share)

    def decay(self, published: float) -> float:
        return min(published, 1 - 1 / self.horizon)


class Passes(Protocol):
    """The ways to run the network within a step."""

    def joint(self, views: Tensors) -> Outputs:
        """One pass over all the views, which share batch statistics and update the moving ones."""

    def quiet(self, inputs: Tensor) -> Tensors:
        """A training pass that leaves the moving statistics as they were."""


@dataclass(frozen=True)
class Step:
    """All that losses depend on. `streams` has each stream's columns; `state` is already updated for this step."""

    number: Tensor
    outputs: Outputs
    streams: dict[str, Tensors]
    state: Tensors


@dataclass(frozen=True)
class Objective:
    """Batch means. The `losses` are summed and minimised; the `diagnostics` are only logged."""

    losses: Tensors
    diagnostics: Tensors = field(default_factory=dict)


class Method(ABC):
    Settings: ClassVar[type[Section]] = Section
    views: ClassVar[Mapping[str, View]]
    # The method's own rule: the novelty above which an image is flagged, and that rule in words.
    threshold: ClassVar[float]
    threshold_rule: ClassVar[str]

    def __init__(self, settings: Any, plan: Plan) -> None:
        self.settings = settings
        self.plan = plan

    @classmethod  # noqa: B027
    def check(cls, settings: RunSettings) -> None:
        """Refuse a combination of settings that makes no sense, before TensorFlow is loaded."""

    @classmethod
    def wants_seeds(cls, settings: Any) -> bool:
        """Whether both streams should carry a `seed` column: soft targets, (N, K), from `novelty.seeding`."""
        return False

    @abstractmethod
    def make_heads(self) -> Heads:
        """Create the layers on top of the backbone."""

    @abstractmethod
    def decide(self, heads: Tensors) -> Tensors:
        """From head outputs to `scores`, `novelty` and, if there is one, `attention`."""

    @abstractmethod
    def objective(self, step: Step) -> Objective: ...

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        return passes.joint(views)

    def initial_state(self) -> dict[str, np.ndarray]:
        return {}

    def statistics(self, outputs: Outputs) -> Tensors:
        """Batch means for `next_state`. The trainer averages them over replicas and stops their gradients."""
        return {}

    def next_state(self, state: Tensors, statistics: Tensors) -> Tensors:
        return state
