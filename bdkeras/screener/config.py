"""The constants that shape the default estimator. A run keeps them in its run.json, under `screener`.

They were set on the training images of the tasks in docs/research/results.md. docs/research/default.md has the method.
"""

from typing import Any, Self

from bdkeras.calibration.config import DuplicateConfig, FoldConfig, NovelShareConfig
from bdkeras.screener.local.config import LocalConfig
from bdkeras.settings.schema import Settings
from bdkeras.settings.section import Section


class DistanceConfig(Section):
    """The space in which images are compared, and the relative distance in it."""

    dimensions: int = 384
    """The most principal components to keep."""
    layer_ratios: tuple[float, ...] = (0.25, 0.4, 0.63, 1.0, 1.6)
    """The candidate layer weights. Each block counts that many times as much as the next later one."""
    grid_mean_weight: float = 0.5
    """The mean of the last block's grid mostly repeats its token for the whole image, so it counts less."""
    trial_labels: int = 600
    """They are tried on at most this many labelled images, so that they cost the same for any task."""
    shrinkage: float = 0.005
    """Whitening leaves a direction nearly as it is if it has less than this share of the variance."""
    power: float = 0.85
    """The distance to the nearest class is divided by this power of the mean distance to all."""
    reach: float = 1.5
    """The discount for the error in a class's mean ends at this many times the members' usual squared distance."""
    sharpnesses: tuple[float, ...] = (3, 5, 8, 12, 20, 30, 50)
    """A class's odds fall as some power of the distance to it. The labels choose among these."""
    penalty: float = 10.0
    """The novelty, in logits, that is added for each standard deviation of the known images' relative distance."""
    far: float = 4.0
    """The plain distance adds as much again, for each standard deviation of the known images' beyond this many."""


class SmoothingConfig(Section):
    """Averaging each image with its nearest neighbours."""

    neighbors: int = 10
    """The degree of the graph."""
    images_per_neighbor: int = 50
    """A smaller set gets one neighbour for each so many images, as more would reach into other classes."""
    share: float = 0.5
    """This share of an image's vector comes from its neighbours."""


class PseudoLabelConfig(Section):
    """Which of the pool's images are novel, and which may stand for their class."""

    smoothing: SmoothingConfig = SmoothingConfig()
    crowding: float = 3.0
    """A class is crowded if it has over this many times the median class's images."""
    chance_of_few_if_crowded: float = 0.99
    """`novel_share.chance_of_few` for such a class. To take a part of it for novel does far more harm."""
    most_labels_if_crowded: int = 20
    """More labels of such a class rule out no more of what it may look like, as they often share a slide or a day."""
    atypical_share: float = 0.25
    """A pool image joins its class if it fits better than this share of the labelled images do..."""
    sure: float = 0.8
    """...and if its chances of being known, and of being of that class, are both above this."""
    members_of_one_class: float = 0.65
    """With one class, a pool image joins it if it is nearer than this quantile of the labels, and of the pool."""
    prior_labels: int = 5
    """How well a class's images fit is judged by its own labels, and by as many more of all classes.

    A class with fewer labels than this is also not trusted to be as common in the pool as it seems.
    """
    sure_score: float = 0.8
    """A discriminant score above this is known. In a very tight class, chance differences would count as an excess."""
    cluster_size: int = 50
    """The images that seem novel are clustered into groups of about this size, which then count as classes."""
    examples_per_cluster: int = 4
    """The examples of "none of these" are clustered into groups of about this size, which compete as classes."""


class KernelScoreConfig(Section):
    """The penalty for lying among pool images that seem novel."""

    sharpness: float = 3.0
    """Two directions count as exp(sharpness × (cosine − 1)) alike."""
    ridge: float = 0.3
    """The regression's regularisation."""
    penalty: float = 100.0
    """The novelty, in logits, that is added among images which are surely novel."""
    landmarks: int = 1024
    """The most directions that the model keeps, unless there are more classes than that."""


class MarginConfig(Section):
    """The penalty for lying nearer to an example of "none of these" than to any labelled image."""

    penalty: float = 60.0
    """The novelty, in logits, that is added for a cosine of 1 to the one and of 0 to the other."""
    most_images: int = 2048
    """The most examples that the model keeps, and the most labelled images."""


class ScreenerConfig(Section):
    """All that decides a `Screener` and its calibration, but for the settings of the heads' training."""

    grid: int
    """`frozen.grid`."""
    grid_weight: float
    """`frozen.grid_weight`."""
    penalties: bool
    """Whether the distances to the classes and the kernel score add to the novelty."""
    wrong_label_share: float = 0.05
    """Before any evidence, each label is this likely to be wrong."""
    starting_span: float = 8.0
    """A head starts with a logit of half this at its class's mean, and of minus half this amid the classes."""
    distance: DistanceConfig = DistanceConfig()
    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    kernel_score: KernelScoreConfig = KernelScoreConfig()
    margin: MarginConfig = MarginConfig()
    local: LocalConfig = LocalConfig()
    duplicates: DuplicateConfig = DuplicateConfig()
    folds: FoldConfig = FoldConfig()
    novel_share: NovelShareConfig = NovelShareConfig()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the config of a run."""
        frozen = settings.frozen
        return cls(grid=frozen.grid, grid_weight=frozen.grid_weight, penalties=settings.novelty.guarded)


def screener_record(settings: Settings) -> dict[str, Any] | None:
    """Return a run's config as run.json holds it, or None if it trains from scratch."""
    return ScreenerConfig.of(settings).model_dump(mode="json") if settings.pretrained else None
