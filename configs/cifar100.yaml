# CIFAR-100 with 20, 50 or 80 known classes, as in the BDMatch paper. It needs a GPU. Not yet reproduced here.
#   bdkeras benchmark cifar100 --out table
#   bdkeras benchmark cifar100 --methods 'bdmatch:*' --cases 20-known-4,80-known-4 --out ablations
extends: cifar10
train: {weight_decay: 0.001}
iomatch: {alignment_window: 128}
openmatch: {agreement_weight: 1}
ssb: {agreement_weight: 1}
data:
  tfds: {name: cifar100}
  split:
    known: 20
    # The first 16 super-classes, in their order.
    classes: [
      beaver, dolphin, otter, seal, whale, aquarium_fish, flatfish, ray, shark, trout,
      orchid, poppy, rose, sunflower, tulip, bottle, bowl, can, cup, plate,
      apple, mushroom, orange, pear, sweet_pepper, clock, keyboard, lamp, telephone, television,
      bed, chair, couch, table, wardrobe, bee, beetle, butterfly, caterpillar, cockroach,
      bear, leopard, lion, tiger, wolf, bridge, castle, house, road, skyscraper,
      cloud, forest, mountain, plain, sea, camel, cattle, chimpanzee, elephant, kangaroo,
      fox, porcupine, possum, raccoon, skunk, crab, lobster, snail, spider, worm,
      baby, boy, girl, man, woman, crocodile, dinosaur, lizard, snake, turtle]

benchmark:
  methods: [fixmatch, openmatch, iomatch, bdmatch]
  metrics: [inlier_accuracy, overall_accuracy, cross_dataset_accuracy]
  cases:
    20-known-4: {data.split: {known: 20, labels_per_class: 4}}
    20-known-25: {data.split: {known: 20}}
    50-known-4: {data.split: {known: 50, labels_per_class: 4}}
    50-known-25: {data.split: {known: 50}}
    80-known-4: {data.split: {known: 80, labels_per_class: 4}}
    80-known-25: {data.split: {known: 80}}
  source: >
    Hang and Zhang, ICML 2024, who report the checkpoint that did best on the test images. Their ablations are single
    runs, in which the full method had 58.05 (20 known) and 53.83 (80 known).
  published:
    20-known-4: {bdmatch: [57.40, 50.46, 51.47], fixmatch: [46.27], bdmatch:purified-pool: [54.75],
      bdmatch:no-attention: [54.45], bdmatch:no-standard-group: [55.85], bdmatch:labeled-adjustment: [54.50],
      bdmatch:no-adjustment: [52.55], bdmatch:no-margin: [55.70], iomatch: [53.73, 45.94], openmatch: [37.45, 8.77]}
    20-known-25: {bdmatch: [69.58, 63.71, 64.05], fixmatch: [66.45], iomatch: [67.28, 58.52], openmatch: [62.70, 39.89]}
    50-known-4: {bdmatch: [59.37, 55.17, 56.09], fixmatch: [48.93], iomatch: [56.31, 46.36], openmatch: [33.74, 7.00]}
    50-known-25: {bdmatch: [71.79, 68.20, 69.05], fixmatch: [68.77], iomatch: [69.77, 60.78], openmatch: [66.53, 49.75]}
    80-known-4: {bdmatch: [52.30, 48.09, 48.55], fixmatch: [43.06], bdmatch:purified-pool: [52.36],
      bdmatch:no-attention: [51.24], bdmatch:no-standard-group: [52.19], bdmatch:labeled-adjustment: [49.28],
      bdmatch:no-adjustment: [43.86], bdmatch:no-margin: [50.14], iomatch: [50.83, 39.96], openmatch: [28.54, 6.30]}
    80-known-25: {bdmatch: [66.53, 63.14, 63.71], fixmatch: [64.44], iomatch: [64.75, 54.39], openmatch: [61.23, 44.83]}
