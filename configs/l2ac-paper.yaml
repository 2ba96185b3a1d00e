# The cases of the L2AC paper. It needs a GPU. Not yet reproduced here.
#   bdkeras benchmark l2ac-paper --out table
#   bdkeras benchmark l2ac-paper --methods 'fixmatch,l2ac:*' --cases ratio-100,reversed --out ablations
extends: abc-paper
method: l2ac
data:
  split: {labels_per_class: 1500, pool_per_class: 3000}
  pool_includes_labeled: true

benchmark:
  methods: [fixmatch, abc, l2ac, mixmatch, l2ac:mixmatch]
  metrics: [balanced_accuracy, geometric_mean, inlier_accuracy]
  cases:
    ratio-100: {}
    ratio-150: {data.split.imbalance: 150}
    uniform: {data.split.pool: uniform, l2ac.pool_matches_labels: false}
    reversed: {data.split.pool: reversed, l2ac.pool_matches_labels: false}
    cifar100-10: &cifar100 {data.tfds.name: cifar100, data.split: {labels_per_class: 150, pool_per_class: 300}, data.split.imbalance: 10}
    cifar100-20: {<<: *cifar100, data.split.imbalance: 20}
    stl10-10: &stl10 {data.tfds: {name: stl10, pool_split: unlabelled}, data.split: {labels_per_class: 450, pool_per_class: 0},
      data.split.imbalance: 10, l2ac.pool_matches_labels: false}
    stl10-20: {<<: *stl10, data.split.imbalance: 20}
    test-matched: {data.split.test: matched}
    test-reversed: {data.split.test: reversed}
    test-random: {data.split.test: random}
  source: Wang et al., ICLR 2023, who report the mean of the last 20 evaluations.
  published:
    ratio-100: {supervised: [58.8, 51.0], fixmatch: [71.5, 66.8], abc: [80.2, 78.9], l2ac: [82.1, 81.5],
      mixmatch: [64.8, 49.0], abc:mixmatch: [75.7, 74.7], l2ac:mixmatch: [76.6, 75.7],
      l2ac:attractor-only: [73.9, 70.7], l2ac:no-bilevel: [78.4, 76.6]}
    ratio-150: {supervised: [55.6, 44.0], fixmatch: [68.4, 59.9], abc: [74.7, 72.2], l2ac: [77.6, 75.8],
      mixmatch: [62.5, 42.5], abc:mixmatch: [68.5, 56.4], l2ac:mixmatch: [72.1, 70.3]}
    uniform: {supervised: [58.8, 51.0], fixmatch: [68.9, 42.8], abc: [81.3, 80.2], l2ac: [89.5, 89.2],
      mixmatch: [41.5, 12.0], abc:mixmatch: [72.1, 41.2], l2ac:mixmatch: [87.2, 86.7]}
    reversed: {supervised: [58.8, 51.0], fixmatch: [65.5, 26.0], abc: [70.3, 67.9], l2ac: [82.2, 81.7],
      mixmatch: [47.9, 20.5], abc:mixmatch: [62.9, 59.9], l2ac:mixmatch: [74.0, 72.9],
      l2ac:attractor-only: [66.6, 44.8], l2ac:no-bilevel: [79.3, 78.0]}
    cifar100-10: {fixmatch: [55.1, 46.7], abc: [58.2, 51.8], l2ac: [57.8, 52.1]}
    cifar100-20: {fixmatch: [49.5, 34.2], abc: [53.1, 42.2], l2ac: [52.6, 43.0]}
    stl10-10: {fixmatch: [69.6, 62.6], abc: [78.2, 77.3], l2ac: [79.9, 79.1]}
    stl10-20: {abc: [72.7, 70.6], l2ac: [77.0, 75.8]}
    test-matched: {fixmatch: [72.4, 66.3, 86.1], abc: [80.2, 79.2, 88.1], l2ac: [82.6, 82.0, 87.2]}
    test-reversed: {fixmatch: [72.7, 66.9, 56.6], abc: [80.2, 79.0, 71.7], l2ac: [82.4, 81.8, 78.6]}
    test-random: {fixmatch: [72.3, 65.7, 75.6], abc: [80.1, 79.0, 82.8], l2ac: [82.7, 82.1, 83.9]}
