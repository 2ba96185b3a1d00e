"""The constants of calibration. They are a part of `ScreenerConfig`, which a run records."""

from bdkeras.settings.section import Section


class DuplicateConfig(Section):
    """Which images repeat each other, and so count once and share a fold."""

    similarity: float = 0.95
    """The cosine, after centring on the labelled images, from which two images are near-duplicates."""
    stricter_similarities: tuple[float, ...] = (0.99, 0.999, 0.9999, 0.99999)
    """For another model's embeddings, these are tried in turn if that would make near-duplicates of whole classes."""
    distance_share: float = 0.25
    """Where whole classes are that alike, as under a fixed camera, a near-duplicate in the pool must also be within
    this share of a labelled image's usual distance from the nearest other."""
    neighbors: int = 32
    """The number of nearest labelled images among which an image's near-duplicates are sought."""


class FoldConfig(Section):
    """What the folds hold out, and how their answers are joined."""

    pool_held_out: int = 600
    """All folds together hold out this many pool images, on which the pool's novel share is judged."""
    largest_pool_share: float = 0.2
    """No fold holds out more of the pool than this."""
    example_folds: int = 3
    """The further folds that hold out the examples of "none of these"."""
    class_images: int = 20
    """A class may give this many images to the sample that sets the threshold..."""
    class_ratio: float = 3
    """...or this many times as many as the median class, if that is more."""


class NovelShareConfig(Section):
    """The S-shaped curves from novelty to the chance of being novel, among which `NovelShare` chooses."""

    widths: tuple[float, ...] = (0.1, 0.2, 0.4, 0.8)
    """In standard deviations of the known images' novelty. The widest is for novel images much like known ones."""
    chance_of_few: float = 0.8
    """Before any evidence, it is this likely that few of the pool's images are novel..."""
    usual_share: float = 0.05
    """...which is this share on average."""
    most_hidden: float = 0.3
    """Novel images that score just as known ones do leave no trace. The ranges allow for up to this share being so."""
    fewest_images: int = 5
    """With fewer held-out labels or pool images there is no estimate, as it would be little more than its prior."""
