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
    sharpness: float = 4.0
    """Of the attention. A good patch's logits have a standard deviation of about 1."""
    named_from: float = 4.0
    """An image is named once its evidence is this many standard deviations above the good images'."""
    examples_from: float = 2.0
    """Evidence of being like the examples of "none of these" adds to the novelty, as far as it is above this many."""


class DecidingConfig(Section):
    """When a run gets a local score without being asked."""

    varied: float = 0.45
    """A lone class is of varied things, and gets none, if the mean cosine between its images is below this."""
    tight: float = 0.2
    """Each class is one product if its images differ less than this share of what the classes' do."""
    alike: float = 0.8
    """The classes may be of one product if the cosine between their means is above this."""
    most_classes: int = 8
    """Among more classes than this, a good one is sought by its name alone."""
    lead: float = 0.15
    """In AUROC. Spots must tell the other classes from a good one so much better than whole images do.

    If it is called good, they may do as much worse.
    """
    one_sided: float = 0.2
    """And they must tell it from the others so much worse, as a good part has no spot of its own."""
    labels: tuple[int, int] = (5, 12)
    """The fewest labels of each class that can show that, and the most that are tried."""


class LocalConfig(Section):
    """All that decides a `LocalScore`."""

    images: int = 300
    """The most labelled images to learn from, and the most pool images."""
    pool_kept: float = 0.8
    """The share of the pool that is taken for good: that which is nearest to the labelled images."""
    doubted_from: float = 6.0
    """A labelled good image that is this many standard deviations stranger than most is left out, as a slip."""
    top_share: float = 0.01
    """An image is as strange as the mean of this share of its patches."""
    whole_share: float = 0.3
    """The whole image's novelty counts so much beside that of its strangest patches."""
    bank: BankConfig = BankConfig()
    defects: DefectConfig = DefectConfig()
    deciding: DecidingConfig = DecidingConfig()

    def top(self, patch_count: int) -> int:
        """Return the number of patches in an image's peak."""
        return max(1, round(self.top_share * patch_count))
