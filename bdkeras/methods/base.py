"""What a method supplies: views, heads, state and losses. Devices, checkpoints and logs are the trainer's job."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bdkeras.data.batches import STREAMS, Draws, Sampling, View
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.methods.step import Passes as Passes
from bdkeras.methods.step import Step as Step
from bdkeras.methods.terms import LossTerms
from bdkeras.methods.terms import Outputs as Outputs
from bdkeras.runtime import Tensor, Tensors, ops
from bdkeras.settings.schema import Settings as RunSettings
from bdkeras.settings.section import Section
from bdscreen.common.errors import UsageError


@dataclass(frozen=True)
class Features:
    """What a backbone gives the heads for N inputs, with e channels.

    Attributes:
        grid: The features by position. It is a feature map, (N, h, w, e); or a sequence of tokens, (N, T, e), where T
            may be unknown when the graph is built; or None if the backbone gives only a vector.
        pooled: One vector for each input, (N, e). For a sequence it must leave out the padding.
        mask: For a padded sequence, booleans (N, T) that are true at the real tokens.
    """

    grid: Tensor | None
    pooled: Tensor
    mask: Tensor | None = None


# Called with per-image uniform noise for the training network, and with None for the exported one.
Heads = Callable[[Features, Tensor | None], Tensors]
# Dotted settings, as `--set` takes them.
Overrides = Mapping[str, Any]

# After this many of its spans, an average holds under 2% of where it began.
SPANS_TO_FORGET = 4
LABELED = View("labeled", "weak")
WEAK = View("unlabeled", "weak")
STRONG = View("unlabeled", "strong")
# Nothing calls the names on the left, so a method that defined one would silently train as its parent does.
RENAMED = {
    "objective": "loss_terms",
    "lesson": "loss_terms",
    "lesson_from": "loss_terms",
    "guess": "pseudo_labels",
    "belief": "weak_probabilities",
    "guessing_views": "target_views",
}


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
        novel_examples: The number of examples of "none of these". If there are any, they make the stream `novel`.
    """

    class_counts: np.ndarray
    steps: int
    horizon_share: float
    pretrained: bool = False
    pool_capacity: int = 0
    unlabeled_batch: int = 1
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

    def scan_period(self, published: int) -> int:
        """Return the steps between two scans of the pool: fewer in a short run, down to a quarter of a pass."""
        quarter_pass = self.pool_capacity // (4 * self.unlabeled_batch)
        return max(self.span(published), min(published, quarter_pass))


class Method(ABC):
    """A way to train: the views, heads, state and losses that the one training step needs.

    A subclass names its settings' class as `Settings = Own`, or as `settings: Own`, which type checkers read too.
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
    # The method's own rule: the novelty above which an image is flagged, or None for `learned_threshold`; and in words.
    threshold: ClassVar[float | None]
    threshold_rule: ClassVar[str]

    def __init__(self, settings: Section, plan: Plan, base: "Method | None" = None) -> None:
        self.settings = settings
        self.plan = plan
        self.base = base

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        annotated = inspect.get_annotations(cls).get("settings")
        if "Settings" not in vars(cls) and isinstance(annotated, type) and issubclass(annotated, Section):
            cls.Settings = annotated
        for old, new in RENAMED.items():
            if hasattr(cls, old):
                raise UsageError(f"{cls.__name__} defines `{old}`, which is now `{new}`. CHANGELOG.md has the steps.")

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
    def short_run_defaults(cls, given: Collection[str]) -> Overrides:
        """Return the defaults that suit a short run from scratch. `given` names the own settings that are set."""
        return {}

    @classmethod
    def wants_seeds(cls, settings: Any) -> bool:
        """Return whether both streams need a `seed` column: the initial pseudo-labels, (N, K)."""
        return False

    @property
    def streams(self) -> Mapping[str, Sampling]:
        """How the batches behind the views are drawn, by the name of their stream."""
        return STREAMS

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
        """Turn head outputs into `scores`, `novelty` and, if there is one, `attention`.

        If a layer that is made here has a weight with the name of an entry of the state, it gets that entry's value.
        """

    def decide_in_scans(self, heads: Tensors) -> Tensors:
        """Turn head outputs into what reviews see. It differs from `decide` if the final head is trained later."""
        return self.decide(heads)

    def learned_threshold(self, review: Review) -> float:
        """Return the threshold, if `threshold` is None. The review has the averaged model's scan of `unlabeled`."""
        raise NotImplementedError

    @abstractmethod
    def loss_terms(self, step: Step) -> LossTerms:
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
