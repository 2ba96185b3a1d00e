# CIFAR-10 6/4 as in the BDMatch paper's tables: animals are known, vehicles novel.
#   bdkeras fit cifar10 --out run [--seed 1] [--set data.split.labels_per_class=4]
#   bdkeras benchmark cifar10 [--methods paper] --out table
# A run passes 319 million images through the network, so it needs a GPU. Not yet reproduced here.
backbone: wrn-28-2
steps: 262144
data:
  tfds: {name: cifar10}
  split: {classes: [bird, cat, deer, dog, frog, horse], labels_per_class: 25}
train: {test_every: 1024}
bdmatch: {confidence_threshold: 0.99, rotation_weight: 1, pool_seeding: false}
openmatch: {quiet_selection: false}
novelty: {threshold: method}

benchmark:
  methods: [fixmatch, openmatch, iomatch, bdmatch]
  metrics: [inlier_accuracy, overall_accuracy, cross_dataset_accuracy]
  cases:
    4-labels: {data.split.labels_per_class: 4}
    25-labels: {}
  source: >
    BDMatch's are from Hang and Zhang, ICML 2024, and the others from Tables 1, 2 and 6 of Li et al., ICCV 2023
    (IOMatch). Both report the checkpoint that did best on the test images. OSP's and SSB's figures are not in this
    recipe.
  published:
    4-labels: {mixmatch: [43.08], remixmatch: [72.82], fixmatch: [81.58], comatch: [86.08], flexmatch: [73.34],
      simmatch: [79.84], freematch: [79.26], uasd: [35.25, 17.10, 18.32], ds3l: [39.09, 30.89, 31.38],
      mtcf: [49.15, 33.35, 28.35], t2t: [73.89, 50.57, 51.35], openmatch: [43.63, 14.37, 14.37],
      safe-student: [59.28, 45.27, 46.37], osp: [], ssb: [], iomatch: [89.68, 75.08, 77.82],
      bdmatch: [91.77, 78.31, 82.90]}
    25-labels: {mixmatch: [63.13], remixmatch: [87.08], fixmatch: [92.94], comatch: [92.57], flexmatch: [86.44],
      simmatch: [90.07], freematch: [92.27], uasd: [56.42, 36.01, 35.78], ds3l: [51.83, 40.45, 40.92],
      mtcf: [74.42, 46.13, 46.06], t2t: [85.69, 61.10, 61.78], openmatch: [66.27, 20.35, 20.31],
      safe-student: [77.87, 52.78, 54.23], osp: [], ssb: [], iomatch: [93.87, 78.96, 82.44],
      bdmatch: [93.86, 79.81, 83.48]}
