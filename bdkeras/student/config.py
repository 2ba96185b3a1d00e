"""The constants that shape the student. docs/research/student.md has the method.

They were set on the training images of the tasks in docs/research/results.md.
"""

from bdkeras.settings.section import Section


class ViewConfig(Section):
    """The mirrored, turned and shifted copies in which the student sees each image."""

    images: int = 3000
    """The most images that are shown in several views. The regression is fitted to those alone."""
    total: int = 6000
    """Together they get about this many views..."""
    each: tuple[int, int] = (2, 16)
    """...but each gets at least and at most so many."""
    of_labels: int = 1000
    """The labelled images get this many between them, if that is more than their share."""
    shift: float = 0.1
    """The largest shift, as a share of the side."""
    trial_images: tuple[int, int] = (32, 128)
    """The teacher is shown four labelled images of each class mirrored and turned, but at least and at most so many."""
    harmless: float = 0.9
    """A change is used if this share of those stay nearer to themselves than to their usual classmate."""


class RegressionConfig(Section):
    """The linear map from the student's features to its token for the whole image."""

    view_variance: float = 0.0003
    """A direction is shrunk if an image's views differ in it by more than this share of the labels' variance."""
    ridge: float = 0.1
    """The regularisation of the regression onto the teacher's embedding."""
    sketch: int = 64
    """At least so many of the token's channels measure what the principal components leave out..."""
    sketch_weight: float = 0.25
    """...which counts so much."""
    foreign_distance: float = 3.0
    """Blank frames and noise are put so many of the images' standard deviations away."""


class TuningConfig(Section):
    """Training the student's last stages on pixels."""

    fewest_images: int = 400
    """A smaller pool would be learned by heart."""
    held_out_share: float = 0.25
    """At most this share of the pool is kept from tuning, for the folds."""
    readout_images: int = 600
    """The regression that tuning starts from is fitted to this many images..."""
    readout_ridge: float = 0.5
    """...and regularised so much, or it would leave nothing to learn from them."""
    thawed_from: int = 4
    """The first stage that is trained, of 0 to 6."""
    passes: float = 1.5
    """On a CPU, it goes over the pool so many times..."""
    most_steps: int = 120
    """...in at most so many steps."""
    longer_on_gpus: int = 20
    """A GPU takes so many times the steps."""
    embedding_weight: float = 10.0
    """The weight of the mean squared error from the teacher's embedding, beside BDMatch's losses."""
    tolerance: float = 0.05
    """Tuning is undone if a new regression then has this much more error on held-out images."""


class StudentConfig(Section):
    """All that decides a student, but for its settings."""

    shrinkage: float = 0.01
    """In place of the screener's own. The views have done part of the whitening."""
    power: float = 0.8
    """In place of the screener's own."""
    views: ViewConfig = ViewConfig()
    regression: RegressionConfig = RegressionConfig()
    tuning: TuningConfig = TuningConfig()
