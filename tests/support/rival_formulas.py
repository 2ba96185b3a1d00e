"""The rivals' formulas in float64 NumPy, written as their authors state them and not as bdkeras works them out."""

import numpy as np


def probabilities(logits):
    powers = np.exp(np.float64(logits) - np.max(logits, axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-np.float64(logits)))


def unit(rows):
    return np.array([row / np.sqrt((row**2).sum()) for row in np.float64(rows)])


def h(a, p):
    """The cross-entropy of one image. A class stands for its one-hot vector."""
    return -np.log(p[a]) if np.ndim(a) == 0 else -sum(a_k * np.log(p_k) for a_k, p_k in zip(a, p, strict=True))


def kl(a, p):
    return sum(a_k * (np.log(a_k) - np.log(p_k)) for a_k, p_k in zip(a, p, strict=True) if a_k > 0)


def bce(a, s):
    return -a * np.log(s) - (1 - a) * np.log(1 - s)


def perceptron(inputs, kernel_1, bias_1, kernel_2, bias_2):
    return np.maximum(inputs @ kernel_1 + bias_1, 0) @ kernel_2 + bias_2


def standardized(rows, epsilon):
    """Batch norm by the batch's own statistics, before its scale and offset."""
    return (rows - rows.mean(0)) / np.sqrt(rows.var(0) + epsilon)


def some(mask):
    """The rows where the mask holds."""
    assert 0 < np.sum(mask) < np.size(mask), "The case should have images on both sides of the threshold."
    return np.flatnonzero(mask)


def supervised(labels, logits):
    return np.mean([h(y, p) for y, p in zip(labels, probabilities(logits), strict=True)])


def aligned(p, ring):
    """The guesses aligned to a uniform prior, and the ring after it has taken their mean."""
    ring = np.vstack([ring[1:], p.mean(0)])
    p = p / (ring.mean(0) + 1e-6)
    return p / p.sum(1, keepdims=True), ring


def confident_loss(q, p, threshold=0.95):
    return sum(h(q[i], p[i]) for i in some(q.max(1) >= threshold)) / len(q)


def comatch_target(p, v, embeddings, distributions):
    return np.array([0.9 * p[i] + 0.1 * probabilities(embeddings @ v[i] / 0.2) @ distributions for i in range(len(p))])


def comatch_contrast(q, first, second):
    some((q @ q.T)[~np.eye(len(q), dtype=bool)] >= 0.8)
    total = 0
    for i in range(len(q)):
        graph = np.array([1 if i == j else (q[i] @ q[j]) * (q[i] @ q[j] >= 0.8) for j in range(len(q))])
        total += h(graph / graph.sum(), probabilities(second @ first[i] / 0.2))
    return total / len(q)


def simmatch_targets(p, v, slots, classes):
    """The instance target and the class target."""
    instance, q = [], []
    for p_i, v_i in zip(p, v, strict=True):
        r = probabilities(slots @ v_i / 0.1)
        instance.append(r * p_i[classes] / (r * p_i[classes]).sum())
        q.append([0.9 * p_i[k] + 0.1 * r[classes == k].sum() for k in range(len(p_i))])
    return np.array(instance), np.array(q)


def mean_kl(targets, p):
    return np.mean([kl(a, p_i) for a, p_i in zip(targets, p, strict=True)])


def mean_entropy(logits):
    return np.mean([h(p, p) for p in probabilities(logits)])


def otsu(scores):
    scores = np.float64(scores)
    width = (scores.max() - scores.min()) / 256
    bins = np.minimum(((scores - scores.min()) / width).astype(int), 255)
    centres = scores.min() + (bins + 0.5) * width
    best, threshold = -1, None
    for last in range(255):
        low, high = centres[bins <= last], centres[bins > last]
        between = len(low) * len(high) * (low.mean() - high.mean()) ** 2
        if between > best:
            best, threshold = between, scores.min() + (last + 0.5) * width
    return threshold


def uasd_weight(t):
    return 0 if t < 100_000 else np.exp(-5 * (1 - t / 200_000) ** 2) if t < 200_000 else 1


def uasd_targets(sums):
    return np.array([row / max(1, row.sum()) for row in np.float64(sums)])


def ds3l_weight(t):
    return 10 * np.exp(-5 * (1 - min(1, t / 200_000)) ** 2)


def ds3l_losses(labels, labeled, target, second, omega, c):
    """The two terms of the inner loss, from probabilities."""
    errors = [((b - a) ** 2).sum() / len(a) for a, b in zip(target, second, strict=True)]
    total = sum(h(y, p) for y, p in zip(labels, labeled, strict=True))
    return total / (len(labels) + len(target)), c * (omega @ errors) / omega.sum()


def match(features, classes, weights, statistics=None):
    """T2T's s(h, k) for one batch of pairs. Batch norm goes by that batch, or by a given mean and variance."""
    embedding, embedding_bias, kernel, bias, scale, offset, last_kernel, last_bias = weights
    hidden = np.hstack([np.float64(features), embedding[classes] + embedding_bias]) @ kernel + bias
    mean, variance = statistics or (hidden.mean(0), hidden.var(0))
    hidden = np.maximum((hidden - mean) / np.sqrt(variance + 1e-5) * scale + offset, 0)
    return sigmoid(hidden @ last_kernel + last_bias)[:, 0]


def best_other(values, *excluded):
    """The class with the largest value, leaving out some. Of uniform draws, that is a uniform choice."""
    return max((k for k in range(len(values)) if k not in excluded), key=lambda k: values[k])


def matching_loss(labels, logits, features, draws, weights):
    hardest = [best_other(z, y) for z, y in zip(logits, labels, strict=True)]
    sets = [labels, hardest]
    if logits.shape[1] > 2:
        sets.append([best_other(*row) for row in zip(draws, labels, hardest, strict=True)])
    s = match(np.vstack([features] * len(sets)), np.concatenate(sets), weights)
    return (bce(1, s[: len(labels)]).sum() + bce(0, s[len(labels) :]).sum()) / len(s)


def matching_entropy(logits, features, draws, weights):
    other = [best_other(*row) for row in zip(draws, logits.argmax(1), strict=True)]
    s = match(np.vstack([features] * 2), np.concatenate([logits.argmax(1), other]), weights)
    return bce(s, s).mean()


def sharpened_kl(weak_logits, p):
    """T2T's consistency: the mean over the confident images."""
    chosen = some(probabilities(weak_logits).max(1) >= 0.8)
    return np.mean([kl(probabilities(weak_logits[i] / 0.4), p[i]) for i in chosen])


def pruned(feature, entry):
    return feature - 0.6 * (feature @ entry / (entry @ entry)) * entry


def energy_discrepancy(logits):
    powers = np.exp(np.float64(logits) / 10)
    return np.array([10 * (np.log(row.sum()) - np.log(np.delete(row, row.argmax()).sum())) for row in powers])


def safe_student_losses(teacher_logits, p, seen_quantile=0.6, unseen_quantile=0.5):
    """The hard, the soft and the uniform loss, before their weights."""
    q, ed = probabilities(teacher_logits), energy_discrepancy(teacher_logits)
    seen, unseen = some(ed > np.quantile(ed, seen_quantile)), some(ed < np.quantile(ed, unseen_quantile))
    uniform = np.full(q.shape[1], 1 / q.shape[1])
    return (
        np.mean([h(q[i].argmax(), p[i]) for i in seen]),
        sum(kl(q[i], p[i]) for i in seen) / len(q),
        sum(kl(uniform, p[i]) for i in unseen) / len(q),
    )


def ldam_loss(labels, cosines, counts, reweighted):
    margins = 0.5 * (counts.min() / counts) ** 0.25
    w = 1 / (1 - 0.9999**counts) if reweighted else np.ones(len(counts))
    onehot = np.eye(len(counts))
    each = [h(y, probabilities(30 * (z - margins[y] * onehot[y]))) for y, z in zip(labels, cosines, strict=True)]
    return w[labels] @ each / w[labels].sum()


def balms_loss(labels, logits, counts, psi):
    rates = sigmoid(psi) / (counts / counts.sum() @ sigmoid(psi))
    p = probabilities(logits + np.log(counts))
    return np.mean([rates[y] * h(y, p_b) for y, p_b in zip(labels, p, strict=True)])


def sar_refined(q, counts):
    b = (counts.mean() - 1) / counts.mean()
    q = q / (1 - b**counts)
    return q / q.sum(1, keepdims=True)


def adam(gradient, mean, square, number):
    """The move at a rate of 1 in the step of this number, from 1, and the new moments."""
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    return np.sqrt(1 - 0.999**number) / (1 - 0.9**number) * mean / (np.sqrt(square) + 1e-8), mean, square


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays]).astype(np.float64)


def shaped(vector, like):
    """The opposite of `flat`."""
    parts = np.split(vector, np.cumsum([np.size(array) for array in like])[:-1])
    return [part.reshape(np.shape(array)) for part, array in zip(parts, like, strict=True)]


def slope(function, values, delta=1e-5):
    """The gradient of a scalar function of one array, by central differences."""
    values, gradient = np.float64(values), np.zeros(np.shape(values))
    for place in np.ndindex(values.shape):
        move = np.zeros(values.shape)
        move[place] = delta
        gradient[place] = (function(values + move) - function(values - move)) / (2 * delta)
    return gradient
