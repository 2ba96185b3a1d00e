# A reconstruction of the L2AC paper's SUN397, which is imbalanced as it comes. It needs a GPU. Not yet reproduced here.
#   bdkeras benchmark sun397 --data FOLDER --out table
# FOLDER is the unpacked download, with classes such as a/abbey and b/bakery/shop.
extends: l2ac-paper
backbone: resnet18
data:
  tfds: null
  crop_from: 256
  resize: inner_crop
  split: {nested_classes: true, held_out_per_class: 50, labeled_share: 0.33333, labels_per_class: null,
    pool_per_class: null, imbalance: 1, shuffle: true}
train: {test_every: 2500}

benchmark:
  methods: [paper]
  metrics: [balanced_accuracy, geometric_mean]
  cases:
    sun397: {}
  reconstructed: >
    Chosen here: 50 test images a class, labels for a third of the rest, ResNet-18 from scratch at 224 px, and the
    schedule of CIFAR-10.
  source: Wang et al., ICLR 2023, who report the mean of the last 20 evaluations.
  published:
    sun397: {supervised: [38.3, 29.9], crt:supervised: [39.3, 33.7], fixmatch: [44.9, 35.7], darp: [45.5, 37.5],
      abc: [47.0, 39.2], l2ac: [48.8, 40.6]}
