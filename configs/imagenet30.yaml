# ImageNet-30 with 20 known classes, as in the BDMatch paper. It needs a GPU. Not yet reproduced here.
#   bdkeras benchmark imagenet30 --data FOLDER --out table
backbone: resnet18
steps: 102400
data:
  crop_from: 256
  resize: inner_crop
  split: {known: 20, labels_per_class: 13}
train: {labeled_batch: 32, unlabeled_batch: 32, weight_decay: 0.0003, test_every: 1024}
bdmatch: {rotation_weight: 1, pool_seeding: false}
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
  source: Hang and Zhang, ICML 2024, who report the checkpoint that did best on the test images.
  published:
    1-percent: {bdmatch: [75.18, 65.48], fixmatch: [52.52], iomatch: [69.18, 57.71], openmatch: [56.35, 21.80]}
    5-percent: {bdmatch: [82.88, 74.17], fixmatch: [78.55], iomatch: [81.43, 73.94], openmatch: [73.90, 57.25]}
