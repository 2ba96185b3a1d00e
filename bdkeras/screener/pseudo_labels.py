"""The pool's initial pseudo-labels: each image's class, its chance of being known, and whether it joins its class."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax
from scipy.stats import norm
from sklearn.metrics import pairwise_distances_argmin

from bdkeras.data.training_set import TrainingSet
from bdkeras.screener.components import Components
from bdkeras.screener.config import PseudoLabelConfig, ScreenerConfig
from bdkeras.screener.distances import Gaussians
from bdkeras.screener.novel_groups import NovelGroups, find_novel_groups, uncrowding_weights
from bdkeras.vectors import TINY

PRIOR_ROUNDS = 20


@dataclass(frozen=True)
class PseudoLabels:
    """What is believed of each of a pool's images.

    Attributes:
        targets: (N, K) in [0, 1]. A row sums to the chance that the image is of a known class.
        members: Marks those that are so typical of their class that its Gaussian is fitted to them too.
        chance_known: Each image's chance of being known, before the examples of "none of these" have their say.
    """

    targets: np.ndarray
    members: np.ndarray
    chance_known: np.ndarray

    @property
    def has_novel(self) -> bool:
        """Whether any image is more likely novel than not."""
        return bool(np.any(self.targets.sum(axis=1) < 0.5))

    @property
    def doubts_any(self) -> bool:
        """Whether any image may be novel at all."""
        return not np.allclose(self.targets.sum(axis=1), 1, atol=1e-4)

    def after(self, labels: np.ndarray) -> np.ndarray:
        """Return the targets of some labelled images, followed by the pool's."""
        return np.concatenate([np.eye(self.targets.shape[1], dtype=np.float32)[labels], self.targets])

    def members_after(self, labels: np.ndarray) -> np.ndarray:
        """Mark the members among some labelled images, which all are, followed by the pool."""
        return np.concatenate([np.ones(len(labels), bool), self.members])


def pseudo_label_pool(
    config: ScreenerConfig, images: Components, data: TrainingSet, of_whole: np.ndarray | None = None
) -> PseudoLabels:
    """Judge the pool by the labelled images, of which none is a near-duplicate of another.

    They alone choose the members. Were members to choose more, one novel image could let in its whole kind.
    A fold is given the final model's `chance_known` as `of_whole`. It learns how many are novel, but not which.
    """
    own, labels, count = config.pseudo_labels, data.labels, len(data.labels)
    if not len(data.pool):
        return PseudoLabels(np.zeros((0, data.num_classes), np.float32), np.zeros(0, bool), np.zeros(0, np.float32))
    gaussians = Gaussians.of_labels(config.distance, images, labels)
    if data.num_classes == 1:
        return _of_one_class(own, images, gaussians, data)
    logits = gaussians.logits(config.distance, labels)
    likeliest = _class_chances(own, logits[count:], np.ones(len(data.pool), bool), labels).argmax(axis=1)
    groups = find_novel_groups(config, images.coordinates, np.concatenate([labels, likeliest]), data)

    surely_known = groups.unlike_examples & (groups.chance_known > own.sure)
    # A few labels give a poor covariance, so the classes are also compared where the pool has done the whitening.
    embedded = replace(images, coordinates=groups.embeddings, left_out=np.zeros_like(images.left_out))
    logits = (logits + Gaussians.of_labels(config.distance, embedded, labels).logits(config.distance, labels)) / 2
    chances = _class_chances(own, groups.smoothed(logits)[count:], surely_known, labels)
    classes = np.concatenate([labels, chances.argmax(axis=1)])
    typical = _typical(config, gaussians, classes, surely_known, groups.chance_known)
    typical &= _nearer_than_average(own, groups.scores, chances)
    members = surely_known & (chances.max(axis=1) > own.sure) & typical

    # With their members, the classes are told apart better.
    gaussians = Gaussians.of(config.distance, images, classes, np.pad(members, (count, 0), constant_values=True))
    logits = groups.smoothed(gaussians.logits(config.distance, labels))
    chances = _class_chances(own, logits[count:], surely_known, labels)
    chances[members] = np.eye(data.num_classes)[classes[count:][members]]
    known = _believed(own, groups, chances, labels) if of_whole is None else groups.dealt_anew(of_whole)
    return PseudoLabels(chances * (known * groups.unlike_examples)[:, None], members, known)


def _of_one_class(
    config: PseudoLabelConfig, images: Components, gaussians: Gaussians, data: TrainingSet
) -> PseudoLabels:
    """Judge the pool by its distance from a lone class, which is the average image and so has no discriminant.

    Only the examples of "none of these" are novel, and the images that are nearer to one of them than to any member.
    """
    count, distances = len(data.labels), gaussians.distances[:, 0]
    samples = (gaussians.known_sample(count), np.arange(count, len(distances)))
    members = distances <= min(np.quantile(distances[rows], config.members_of_one_class) for rows in samples)
    is_example = np.isin(np.arange(len(distances)) - count, np.arange(data.novel_count))
    members[:count], members[is_example] = True, False
    whitened, judges = images.coordinates @ gaussians.rotation * gaussians.gains, members | is_example
    novel = is_example[judges][pairwise_distances_argmin(whitened[count:], whitened[judges])]
    targets = (~novel & ~is_example[count:]).astype(np.float32)[:, None]
    return PseudoLabels(targets, members[count:] & ~novel, np.ones(len(targets), np.float32))


def _class_chances(
    config: PseudoLabelConfig, logits: np.ndarray, counted: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return each image's chance of each class, given how common the classes turn out to be among those `counted`.

    Otherwise the mistakes on a class that fills the pool would outnumber the other classes' own images. No class
    counts as rarer than the median one, or it would lose its images to one that it resembles.
    """
    # Each round feeds the next, so a class whose few labels make it seem common would soon take the whole pool. Such a
    # class must be crowded from the start, and not because it has fewer labels than the others.
    label_counts = np.bincount(labels)
    crowded = uncrowding_weights(config, np.bincount(logits.argmax(axis=1), counted, len(label_counts)) + 1) < 1
    may_be_common = (label_counts >= config.prior_labels) | (crowded & (label_counts >= np.median(label_counts)))

    chances = likelihoods = softmax(logits, axis=1)
    for _ in range(PRIOR_ROUNDS):
        sizes = counted @ chances + 1
        chances = likelihoods * np.maximum(sizes * may_be_common, np.median(sizes))
        chances /= chances.sum(axis=1, keepdims=True)
    return chances


def _nearer_than_average(config: PseudoLabelConfig, scores: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Mark the pool images whose discriminant score is nearer to a member's 1 than to the average image's 0.

    Labels that lie far apart make a class so wide that novel images are typical of it, and too few labels cannot show
    that they are novel. A crowded class is much of the average itself, so less is asked of it, the more crowded it is.
    """
    classes = chances.argmax(axis=1)
    sizes = np.bincount(classes, minlength=chances.shape[1]) + 1
    return scores > uncrowding_weights(config, sizes)[classes] - 0.5


def _typical(
    config: ScreenerConfig, gaussians: Gaussians, classes: np.ndarray, counted: np.ndarray, chance_known: np.ndarray
) -> np.ndarray:
    """Mark the pool images that are as near to their class as most known images are.

    A few novel images leave no trace among so few labels. But each would teach the covariance to overlook its kind, so
    the strangest part of the pool stays out, whether or not anything seems novel.
    """
    own, num_classes, count = config.pseudo_labels, len(gaussians.means), len(classes) - len(counted)
    relative = gaussians.relative(config.distance)[np.arange(len(classes)), classes]
    known = gaussians.known_sample(count)
    # Some classes are tighter than others.
    excess = relative - relative[known].mean()
    evidence = np.bincount(classes[known], minlength=num_classes) + own.prior_labels
    excess -= (np.bincount(classes[known], excess[known], num_classes) / evidence)[classes]

    # The fewer a class's labels, the less they can vouch for. A larger class has no more novel images beside it than
    # another, and so loses no more of its own.
    refused = np.maximum(own.atypical_share, 2 / (np.bincount(classes[:count]) + 1))
    sizes = np.bincount(classes[count:][counted], minlength=num_classes) + 1
    refused *= np.minimum(sizes.mean() / sizes, 1)
    # Where some images do seem novel, about as many again have left no trace.
    in_pool = np.bincount(classes[count:], minlength=num_classes) + 1
    seem_novel = np.bincount(classes[count:], 1 - chance_known, num_classes) / in_pool
    refused = np.maximum(refused, np.minimum(2 * seem_novel, 0.5))
    return excess[count:] <= (norm.isf(refused) * (excess[known].std() + TINY))[classes[count:]]


def _believed(config: PseudoLabelConfig, groups: NovelGroups, chances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each pool image's chance of being known, less any doubt that chance could account for.

    n labels can miss 3 / n of the images that they stand for, and what they miss looks novel. For 50 labels that is 6%
    of the pool, and for the ten of a class that fills 90% of it, 27%. Novel groups count from that size on, and fully
    at twice the size.
    """
    sizes = groups.chance_known @ chances + 1
    crowded = uncrowding_weights(config, sizes) < 1
    worth = np.minimum(np.bincount(labels), config.most_labels_if_crowded)
    could_be_missed = 3 * np.max(sizes / sizes.sum() / worth, where=crowded, initial=1 / len(labels))
    chance_novel = 1 - groups.chance_known
    belief = np.clip(chance_novel.mean() / could_be_missed - 1, 0, 1)
    return (1 - belief * chance_novel).astype(np.float32)
