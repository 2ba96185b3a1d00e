"""Every constant of the default estimator. A run keeps them in its run.json, under `screener`.

They were set on the training images of the tasks in docs/research/results.md. docs/research/default.md has the method.
"""

from typing import Any, Self

from bdkeras.calibration.config import DuplicateConfig, FoldConfig, NovelShareConfig
from bdkeras.settings.schema import Settings
from bdkeras.settings.section import Section


class ProjectionConfig(Section):
    """From an image's pooled features to its embedding."""

    dimensions: int = 384
    """The most principal components to keep."""
    spare_dimensions: int = 16
    """The randomised SVD works with this many more."""
    variance_floor: float = 0.01
    """This share of the mean variance is added to each channel's, so that a dead channel is not blown up."""
    shrinkage: float = 1.0
    """Of the whitening."""
    neighbors: int = 5
    """Until there are pseudo-labels, an image's nearest others take the place of its class."""
    view_weight: float = 0.5
    """Beside the variation within classes, that between two views of an image counts this much."""
    novel_cluster_size: int = 50
    """The images that seem novel are clustered into groups of about this size, which count as classes."""
    most_novel_clusters: int = 200
    """The most such groups."""


class LayerWeightConfig(Section):
    """Choosing how much each block of the backbone counts."""

    ratios: tuple[float, ...] = (0.25, 0.4, 0.63, 1.0, 1.6)
    """The candidates. Each block counts that many times as much as the next later one."""
    grid_mean_weight: float = 0.5
    """The mean of the last block's grid mostly repeats its token for the whole image, so it counts less."""
    trial_labels: int = 600
    """The candidates are tried on at most this many labelled images, so that they cost the same for any task."""
    trial_class_labels: int = 10
    """A class gives that many or more if it has them, even if other classes must then be left out."""
    trial_pool: int = 600
    """The most pool images in a trial."""
    trial_dimensions: int = 128
    """The principal components in a trial."""
    sharpnesses: tuple[float, ...] = (3, 5, 7, 10, 14)
    """The inverse temperatures of a candidate's likelihood, of which the best counts."""


class SmoothingConfig(Section):
    """Averaging each image with its nearest neighbours."""

    neighbors: int = 10
    """The degree of the graph."""
    images_per_neighbor: int = 50
    """A smaller set gets one neighbour for each so many images, as more would reach into other classes."""
    decay: float = 2.0
    """The farthest neighbour weighs exp(−decay) as much as the nearest."""
    share: float = 0.5
    """In each round, this share of an image's vector comes from its neighbours."""
    rounds: int = 6
    """The number of rounds."""


class PseudoLabelConfig(Section):
    """The pool's initial pseudo-labels."""

    shrinkage: float = 1.5
    """Of the discriminants' covariance."""
    crowding: float = 2.0
    """A class is weighed down once it has this many times the median number of images for each label."""
    graph_dimensions: int = 64
    """The principal components in which neighbours are sought for the smoothing."""
    smoothing: SmoothingConfig = SmoothingConfig()
    joining_quantile: float = 0.3
    """A pool image joins its class if it scores above this quantile of the labelled images..."""
    joining_width: float = 0.15
    """...give or take this share of their standard deviation."""
    labeled_weight: float = 0.3
    """The labelled images keep at least this share of the weight in their class's mean."""
    temperature: float = 0.15
    """Of the softmax over the classes."""
    folds: int = 5
    """The labels are scored in this many folds, to see how known images score."""
    novel_share: NovelShareConfig = NovelShareConfig(widths=NovelShareConfig().widths[:-1])
    """The widest curve is left out, as it would cast doubt on every image of a clean pool."""
    sure_score: float = 0.8
    """An image that scores above this is known. In a very tight class, chance differences would count as an excess."""
    member_score: float = 0.4
    """With too few images to judge the novel share, an image counts as known from this score on..."""
    member_width: float = 0.1
    """...give or take this."""
    member_quantile: float = 0.05
    """If more than this share of the held-out labels score below that, the bar comes down to them."""
    examples_per_cluster: int = 4
    """The examples of "none of these" are clustered into groups of about this size, which compete as classes."""


class KernelScoreConfig(Section):
    """The penalty for lying among images that are pseudo-labelled as novel."""

    sharpness: float = 3.0
    """Two embeddings count as exp(sharpness × (cosine − 1)) alike."""
    ridge: float = 0.3
    """The regression's regularisation."""
    jitter: float = 0.01
    """Added to the diagonal of the landmarks' kernel, which near-duplicates would make singular."""
    penalty: float = 5.0
    """The novelty, in logits, that is added between a score of 1 and one of 0."""
    landmarks: tuple[int, int] = (1024, 4096)
    """The fewest and the most embeddings that the model keeps."""
    landmarks_per_class: int = 3
    """The number in between."""


class DistanceGuardConfig(Section):
    """The penalties for lying far from the known images, and for resembling a noise prototype."""

    shrinkage: float = 0.3
    """Of the known images' covariance."""
    onset_quantile: float = 0.99
    """Each penalty spares this share of the known images."""
    distance_penalty: float = 5.0
    """The logits added for each further step as long as that from the median known distance to the onset."""
    shortest_step: float = 0.1
    """That step counts as at least this share of the onset."""
    noise_onset: float = 0.3
    """The similarity from which the second penalty starts. It is 0 for the average image, and 1 for a prototype."""
    noise_penalty: float = 25.0
    """The logits added for each further unit of similarity."""


class ScreenerConfig(Section):
    """All that decides a `Screener` and its calibration, but for the settings of the heads' training."""

    grid: int
    """`frozen.grid`."""
    grid_weight: float
    """`frozen.grid_weight`."""
    penalties: bool
    """Whether the kernel score and the distance guard add to the novelty."""
    starting_span: float = 8.0
    """A head starts with a logit of half this at its class's mean, and of minus half this at the average image."""
    layer_weights: LayerWeightConfig = LayerWeightConfig()
    projection: ProjectionConfig = ProjectionConfig()
    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    kernel_score: KernelScoreConfig = KernelScoreConfig()
    distance_guard: DistanceGuardConfig = DistanceGuardConfig()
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
