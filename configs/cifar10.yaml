# CIFAR-10 6/4 as in the BDMatch paper's tables: animals are known, vehicles novel.
#   bdkeras fit cifar10 --out run [--seed 1] [--set data.tfds.labels_per_class=4]
# It passes 319 million images through the network, so it needs a GPU.
# Published inlier / overall accuracy: 93.86 / 79.81, and 91.77 / 78.31 with 4 labels. Not yet reproduced here.
backbone: wrn-28-2
steps: 262144
data:
  tfds:
    name: cifar10
    known_classes: [bird, cat, deer, dog, frog, horse]
    labels_per_class: 25
train:
  test_every: 1024
bdmatch:
  rotation_weight: 1
  pool_seeding: false
novelty:
  threshold: method
