"""What a method supplies: views, heads, state and losses. Devices, checkpoints and logs are the trainer's job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from bdkeras.backbones.features import Features
from bdkeras.data.batches import Draws, View
from bdkeras.methods.renamed import accept_old_names
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.runtime import Tensor, Tensors, ops
from bdkeras.settings.schema import Settings as RunSettings
from bdkeras.settings.section import Section

# Called with per-image uniform noise for the training network, and with None for the exported one.
Heads = Callable[[Features, Tensor | None], Tensors]
# By view: the head outputs, and the pooled `feature` that the heads read.
Outputs = dict[str, Tensors]
# Dotted settings, as `--set` takes them.
Overrides = Mapping[str, Any]

# After this many of its spans, an average holds under 2% of where it began.
SPANS_TO_FORGET = 4
LABELED = View("labeled", "weak")
WEAK = View("unlabeled", "weak")
STRONG = View("unlabeled", "strong")


@dataclass(frozen=True)
class Plan:
    """What is known about a run when training starts.

    Attributes:
        class_counts: The number of labelled images in each class, (K).
        steps: The length of the run.
        horizon_share: The largest share of the run that an average or a warm-up may span.
        pretrained: Whether the heads read a pretrained backbone's features.
        pool_capacity: The rows that a per-image table needs. The pool may fill only the first `Step.pool_size`.
        unlabeled_batch: The number of pool images in a step.
        adapted: Whether those pretrained features are adapted to the task, as `frozen.features` says.
        novel_examples: The number of examples of "none of these". If there are any, they make the stream `novel`.
    """

    class_counts: np.ndarray
    steps: int
    horizon_share: float
    pretrained: bool = False
    pool_capacity: int = 0
    unlabeled_batch: int = 1
    adapted: bool = False
    novel_examples: int = 0

    @property
    def head_initializer(self) -> str:
        """The heads' initializer. Fixed features cannot adapt to a random start, so those heads start at zero."""
        return "zeros" if self.pretrained else "glorot_normal"

    @property
    def num_classes(self) -> int:
        """The number of known classes, K."""
        return len(self.class_counts)

    @property
    def class_shares(self) -> np.ndarray:
        """Each class's share of the labelled images, (K)."""
        return (self.class_counts / self.class_counts.sum()).astype(np.float32)

    @property
    def horizon(self) -> float:
        """The most steps that an average or a warm-up may span; longer would leave a short run untrained."""
        return max(1.0, self.steps * self.horizon_share)

    def decay(self, published: float) -> float:
        """Return a moving average's published decay, lowered if its span would exceed the horizon."""
        return min(published, 1 - 1 / self.horizon)

    def span(self, published: int) -> int:
        """Return a published number of steps, cut to the horizon."""
        return min(published, int(self.horizon))


class Passes(Protocol):
    """The ways to run the network within a step. `number` and `draws` are those of `Step`."""

    number: Tensor
    draws: Tensors

    def joint(self, views: Tensors, *, tracked: bool = True) -> Outputs:
        """Run the views as one batch. They share batch statistics and, if `tracked`, update the moving ones."""

    def untracked(self, inputs: Tensor) -> Tensors:
        """Run the network in training mode, and leave its moving statistics as they were."""

    def inference(self, inputs: Tensor) -> Tensors:
        """Run the network in inference mode, which normalises by the moving statistics."""

    def averaged(self, inputs: Tensor) -> Tensors:
        """Run the averaged weights in inference mode. The result has no gradient."""


class Lookahead(Protocol):
    """Tries an optimiser step on one layer, and changes nothing."""

    def __call__(self, layer: str, gradients: Sequence[Tensor], /) -> list[tuple[Tensor, Tensor]]:
        """Return, for each of the layer's weights, where a step would take it and ∂ step / ∂ gradient."""


def _on_one_replica(values: Any) -> Any:
    return values


@dataclass(frozen=True)
class Step:
    """All that the losses of one step depend on, as one replica sees it.

    Attributes:
        number: The step's number, from 0.
        outputs: What `Method.forward` returned.
        streams: Each stream's columns, such as `label` and `index`.
        state: What the last step left.
        draws: The random numbers that `Method.draws` asks for.
        mean: Takes means over this replica's images to means over the whole batch, with no gradient.
        lookahead: Tries an optimiser step on one layer.
        gather: Takes tensors with a row for each of this replica's images to the whole batch's, with no gradient.
        pool_size: The number of images in the whole pool.
    """

    number: Tensor
    outputs: Outputs
    streams: dict[str, Tensors]
    state: Tensors = field(default_factory=dict)
    draws: Tensors = field(default_factory=dict)
    mean: Callable[[Any], Any] = _on_one_replica
    lookahead: Lookahead | None = None
    gather: Callable[[Any], Any] = _on_one_replica
    pool_size: Tensor = None


@dataclass(frozen=True)
class Objective:
    """The result of one step, as batch means: `losses` are summed and minimised, and `diagnostics` only logged.

    `state` has the entries that changed. It must be the same on every replica, so it comes from `Step.mean` or
    `Step.gather`.
    """

    losses: Tensors
    diagnostics: Tensors = field(default_factory=dict)
    state: Tensors = field(default_factory=dict)


class Method(ABC):
    """A way to train: the views, heads, state and losses that the one training step needs.

    A subclass names its settings' class twice: `Settings = Own` for the registry, and `settings: Own` for mypy.
    If those settings have a `base`, the method wraps that other method, which it gets as `self.base`.
    """

    Settings: ClassVar[type[Section]] = Section
    # Run settings that suit the method, below any recipe; and those that apply with a pretrained backbone too.
    defaults: ClassVar[Overrides] = {}
    pretrained_defaults: ClassVar[Overrides] = {}
    # The paper's ablations, as in `--method abc:hard-labels`.
    variants: ClassVar[Mapping[str, Overrides]] = {}
    # Views whose outputs only ever become targets, so that they can do without a backward pass.
    target_views: ClassVar[tuple[str, ...]] = ("weak",)
    needs_pixels: ClassVar[bool] = False
    # What a wrapper needs, to be given as the reason when it refuses a base.
    needs_of_base: ClassVar[str] = ""
    # The method's own rule: the novelty above which an image is flagged, and that rule in words.
    threshold: ClassVar[float]
    threshold_rule: ClassVar[str]

    def __init__(self, settings: Section, plan: Plan, base: "Method | None" = None) -> None:
        self.settings = settings
        self.plan = plan
        self.base = base

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        accept_old_names(cls)

    @classmethod  # noqa: B027
    def check(cls, settings: RunSettings) -> None:
        """Refuse a combination of settings that makes no sense, before TensorFlow is loaded."""

    @classmethod
    def plan_of_base(cls, settings: Any, plan: Plan) -> Plan:
        """Return the plan for the wrapped method, which may have fewer steps than the run."""
        return plan

    @classmethod
    def frozen_steps(cls, settings: Any, usual: int) -> int:
        """Return the default length of a run on adapted features, given the `usual` one for this many classes."""
        return usual

    def start_heads(self, network: Any, kernel: np.ndarray, bias: np.ndarray) -> None:  # noqa: B027
        """Take or leave a rough linear classifier of adapted features, (K, e) and (K), as the heads' start."""

    @classmethod
    def wants_seeds(cls, settings: Any) -> bool:
        """Return whether both streams need a `seed` column: soft targets, (N, K), from `novelty.seeding`."""
        return False

    @property
    @abstractmethod
    def views(self) -> Mapping[str, View]:
        """The augmented batches that a step needs, by name."""

    @property
    def draws(self) -> Draws:
        """The random numbers that a step needs, apart from those of its views."""
        return Draws()

    @abstractmethod
    def make_heads(self) -> Heads:
        """Create the layers on top of the backbone."""

    @abstractmethod
    def decide(self, heads: Tensors) -> Tensors:
        """Turn head outputs into `scores`, `novelty` and, if there is one, `attention`."""

    def decide_in_scans(self, heads: Tensors) -> Tensors:
        """Turn head outputs into what reviews see. It differs from `decide` if the final head is trained later."""
        return self.decide(heads)

    @abstractmethod
    def objective(self, step: Step) -> Objective:
        """Return the losses of one step, the figures to log and the next state."""

    def after(self, step: Step, warmup_steps: int) -> Tensor:
        """Return 0 during a warm-up, which a short run shortens, and 1 after it."""
        return ops.cast(step.number >= self.plan.span(warmup_steps), "float32")

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        """Run the network on the views; by default in one joint pass."""
        return passes.joint(views)

    def initial_state(self) -> Arrays:
        """Return the float32 arrays that the method keeps from step to step, by name."""
        return {}

    @property
    def stages(self) -> list[Stage]:
        """The stretches of the run that differ in their views, reviews or optimiser."""
        return [Stage()]

    def review(self, review: Review) -> Arrays:
        """Return the entries of the state that change between two steps, worked out in NumPy."""
        return {}

    def subsets(self, review: Review) -> Streams:
        """Return the streams to draw from in place of the whole ones.

        They may depend only on the stage and on state that reviews set, so that a resumed run has the same.
        """
        return {}

    def training_steps(self, layer: str) -> range:
        """Return the steps in which a layer ("backbone", or a head's name) changes. In the others it is frozen."""
        return range(self.plan.steps)
