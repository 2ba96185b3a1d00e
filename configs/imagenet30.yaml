# ImageNet-30 with 20 known classes, as in the BDMatch paper. It needs a GPU. Not yet reproduced here.
#   bdkeras benchmark imagenet30 --data FOLDER [--methods paper] --out table
backbone: resnet18
steps: 102400
data:
  crop_from: 256
  resize: inner_crop
  split: {known: 20, labels_per_class: 13}
train: {labeled_batch: 32, unlabeled_batch: 32, weight_decay: 0.0003, test_every: 1024}
bdmatch: {confidence_threshold: 0.99, rotation_weight: 1, pool_seeding: false}
iomatch: {alignment_window: 32}
ssb: {hidden_size: 4096}
openmatch: {quiet_selection: false}
novelty: {threshold: method}

benchmark:
  methods: [fixmatch, openmatch, iomatch, bdmatch]
  metrics: [inlier_accuracy, overall_accuracy]
  cases:
    1-percent: {}
    5-percent: {data.split.labels_per_class: 65}
  source: >
    BDMatch's are from Hang and Zhang, ICML 2024, and the others from Table 3 of Li et al., ICCV 2023 (IOMatch). Both
    report the checkpoint that did best on the test images. OSP's and SSB's figures are not in this recipe.
  published:
    1-percent: {fixmatch: [52.52], comatch: [62.92], simmatch: [64.15], t2t: [63.70, 48.81], openmatch: [56.35, 21.80],
      safe-student: [58.38, 44.08], osp: [], ssb: [], iomatch: [69.18, 57.71], bdmatch: [75.18, 65.48]}
    5-percent: {fixmatch: [78.55], comatch: [79.17], simmatch: [80.23], t2t: [78.87, 58.51], openmatch: [73.90, 57.25],
      safe-student: [75.85, 55.25], osp: [], ssb: [], iomatch: [81.43, 73.94], bdmatch: [82.88, 74.17]}
