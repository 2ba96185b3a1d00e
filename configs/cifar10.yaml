# CIFAR-10 6/4 as in the BDMatch paper's tables: animals are known, vehicles novel.
#   bdkeras fit cifar10 --out run [--seed 1] [--set data.split.labels_per_class=4]
#   bdkeras benchmark cifar10 --out table
# A run passes 319 million images through the network, so it needs a GPU. Not yet reproduced here.
backbone: wrn-28-2
steps: 262144
data:
  tfds: {name: cifar10}
  split: {classes: [bird, cat, deer, dog, frog, horse], labels_per_class: 25}
train: {test_every: 1024}
bdmatch: {rotation_weight: 1, pool_seeding: false}
openmatch: {quiet_selection: false}
novelty: {threshold: method}

benchmark:
  methods: [fixmatch, openmatch, iomatch, bdmatch]
  metrics: [inlier_accuracy, overall_accuracy, cross_dataset_accuracy]
  cases:
    4-labels: {data.split.labels_per_class: 4}
    25-labels: {}
  source: Hang and Zhang, ICML 2024, who report the checkpoint that did best on the test images.
  published:
    4-labels: {bdmatch: [91.77, 78.31, 82.90], fixmatch: [81.58], iomatch: [89.68, 75.08], openmatch: [43.63, 14.37]}
    25-labels: {bdmatch: [93.86, 79.81, 83.48], fixmatch: [92.94], iomatch: [93.87, 78.96], openmatch: [66.27, 20.35]}
