"""The constants of the local score. They are a part of `ScreenerConfig`, which a run records."""

from bdkeras.settings.section import Section


class BankConfig(Section):
    """The bank of good patches."""

    size: int = 4096
    """The most patches that the model keeps."""
    dimensions: int = 128
    """The principal axes along which it keeps them."""
    candidates: int = 60_000
    """They are picked from at most this many, at random, so that fitting costs the same for any task."""
    ridge: float = 0.1
    """The Mahalanobis distance adds this share of the mean variance in every direction."""


class DefectConfig(Section):
    """Naming the known types of defect."""

    spots: int = 2
    """A type's query is the mean of this many patches of each of its labelled images."""
    sharpness: float = 2.0
    """Of the attention. A good patch's logits have a standard deviation of about 1."""
    named_from: float = 4.0
    """An image is named once its evidence is this many standard deviations above the good images'."""


class DecidingConfig(Section):
    """When a run of several classes gets a local score without being asked."""

    tight: float = 0.2
    """Each class is one product if its images differ less than this share of what the classes' do."""
    alike: float = 0.8
    """The classes may be of one product if the cosine between their means is above this."""
    most_classes: int = 8
    """Among more classes than this, a good one is sought by its name alone."""
    lead: float = 0.15
    """In AUROC. A class is good if spots tell the others from it so much better than whole images do, and...

    A class that is called good may be as far behind.
    """
    one_sided: float = 0.2
    """...if they tell it from the others so much worse, as a good part has no spot of its own."""
    labels: tuple[int, int] = (5, 12)
    """The fewest labels of each class that can show that, and the most that are tried."""


class LocalConfig(Section):
    """All that decides a `LocalScore`."""

    images: int = 300
    """The most labelled images to learn from, and the most pool images."""
    pool_kept: float = 0.65
    """The share of the pool that is taken for good: that which is nearest to the labelled images."""
    top_share: float = 0.01
    """An image is as strange as the mean of this share of its patches."""
    margin: float = 1.0
    """In standard deviations. With one good class, the whole image must be so much stranger than a spot to count."""
    bank: BankConfig = BankConfig()
    defects: DefectConfig = DefectConfig()
    deciding: DecidingConfig = DecidingConfig()

    def top(self, patch_count: int) -> int:
        """Return the number of patches in an image's peak."""
        return max(1, round(self.top_share * patch_count))
