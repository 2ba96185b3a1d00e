# CIFAR-100 with 20, 50 or 80 known classes, as in the BDMatch paper. It needs a GPU. Not yet reproduced here.
#   bdkeras benchmark cifar100 [--methods paper] --out table
#   bdkeras benchmark cifar100 --methods 'bdmatch:*' --cases 20-known-4,80-known-4 --out ablations
extends: cifar10
train: {weight_decay: 0.001}
iomatch: {alignment_window: 128}
openmatch: {agreement_weight: 1}
ssb: {agreement_weight: 1}
mixmatch: {consistency_weight: 150}
mtcf: {consistency_weight: 150}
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
    BDMatch's are from Hang and Zhang, ICML 2024, and the others from Tables 1, 2 and 6 of Li et al., ICCV 2023
    (IOMatch). Both report the checkpoint that did best on the test images. OSP's and SSB's figures are not in this
    recipe. BDMatch's ablations are single runs, in which the full method had 58.05 (20 known) and 53.83 (80 known).
  published:
    20-known-4: {mixmatch: [28.13], remixmatch: [36.02], fixmatch: [46.27], comatch: [43.53], flexmatch: [37.93],
      simmatch: [36.93], freematch: [45.18], uasd: [29.78, 10.50, 11.03], ds3l: [19.70, 12.56, 13.05],
      mtcf: [32.58, 8.12, 8.16], t2t: [44.23, 17.17, 17.82], openmatch: [37.45, 8.77, 8.77],
      safe-student: [34.53, 15.94, 16.31], osp: [], ssb: [], iomatch: [53.73, 45.94, 46.97],
      bdmatch: [57.40, 50.46, 51.47], bdmatch:purified-pool: [54.75], bdmatch:no-attention: [54.45],
      bdmatch:no-standard-group: [55.85], bdmatch:labeled-adjustment: [54.50], bdmatch:no-adjustment: [52.55],
      bdmatch:no-margin: [55.70]}
    20-known-25: {mixmatch: [51.28], remixmatch: [61.83], fixmatch: [66.45], comatch: [66.82], flexmatch: [62.68],
      simmatch: [67.23], freematch: [64.62], uasd: [53.78, 26.96, 27.35], ds3l: [41.78, 34.35, 35.03],
      mtcf: [55.93, 26.60, 26.77], t2t: [65.60, 37.18, 37.78], openmatch: [62.70, 39.89, 39.96],
      safe-student: [58.07, 28.83, 29.44], osp: [], ssb: [], iomatch: [67.28, 58.52, 60.30],
      bdmatch: [69.58, 63.71, 64.05]}
    50-known-4: {mixmatch: [26.97], remixmatch: [37.57], fixmatch: [48.93], comatch: [43.17], flexmatch: [44.10],
      simmatch: [51.53], freematch: [50.26], uasd: [29.08, 6.92, 7.03], ds3l: [21.62, 12.14, 11.84],
      mtcf: [35.35, 4.13, 4.14], t2t: [39.31, 12.74, 12.33], openmatch: [33.74, 7.00, 9.97],
      safe-student: [35.84, 23.98, 23.31], osp: [], ssb: [], iomatch: [56.31, 46.36, 46.09],
      bdmatch: [59.37, 55.17, 56.09]}
    50-known-25: {mixmatch: [56.93], remixmatch: [65.80], fixmatch: [68.77], comatch: [67.85], flexmatch: [68.98],
      simmatch: [69.71], freematch: [68.57], uasd: [54.24, 32.23, 31.94], ds3l: [47.41, 35.17, 34.88],
      mtcf: [57.72, 38.36, 38.04], t2t: [68.59, 44.24, 43.86], openmatch: [66.53, 49.75, 49.56],
      safe-student: [62.75, 46.71, 46.91], osp: [], ssb: [], iomatch: [69.77, 60.78, 60.64],
      bdmatch: [71.79, 68.20, 69.05]}
    80-known-4: {mixmatch: [28.35], remixmatch: [40.64], fixmatch: [43.06], comatch: [37.89], flexmatch: [43.44],
      simmatch: [50.32], freematch: [47.34], uasd: [26.41, 5.77, 5.92], ds3l: [20.10, 11.10, 11.38],
      mtcf: [25.40, 1.46, 1.46], t2t: [38.16, 34.23, 34.45], openmatch: [28.54, 6.30, 6.31],
      safe-student: [34.17, 29.43, 29.52], osp: [], ssb: [], iomatch: [50.83, 39.96, 40.08],
      bdmatch: [52.30, 48.09, 48.55], bdmatch:purified-pool: [52.36], bdmatch:no-attention: [51.24],
      bdmatch:no-standard-group: [52.19], bdmatch:labeled-adjustment: [49.28], bdmatch:no-adjustment: [43.86],
      bdmatch:no-margin: [50.14]}
    80-known-25: {mixmatch: [53.77], remixmatch: [62.90], fixmatch: [64.44], comatch: [62.04], flexmatch: [64.34],
      simmatch: [65.68], freematch: [64.41], uasd: [50.33, 27.61, 27.83], ds3l: [40.51, 29.09, 29.32],
      mtcf: [54.59, 30.75, 30.51], t2t: [63.86, 51.41, 51.77], openmatch: [61.23, 44.83, 44.77],
      safe-student: [57.99, 50.48, 50.83], osp: [], ssb: [], iomatch: [64.75, 54.39, 54.57],
      bdmatch: [66.53, 63.14, 63.71]}
