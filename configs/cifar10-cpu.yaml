# CIFAR-10 6/4 with 25 labels a class, cut down until a run takes about 13 minutes on one core.
#   bdkeras fit cifar10-cpu --out run
#   bdkeras benchmark cifar10-cpu --out table
# docs/research/cifar10.md has its table, and how these values were chosen.
extends: cifar10
backbone: wrn-10-1
wrn: {stem_stride: 2}
steps: 12000
train: {labeled_batch: 16, unlabeled_batch: 32, joint_weak_pass: false, weight_decay: 0.002, test_every: 1500}
bdmatch: {confidence_threshold: 0.9, negative_threshold: 0.35, rotation_weight: 4}

benchmark:
  methods: [supervised, fixmatch, iomatch, bdmatch, bdmatch:no-adjustment, bdmatch:no-attention]
  cases:
    25-labels: {}
  source: >
    They are for WRN-28-2 and 262,144 steps of 64 + 448 images, at the checkpoint that did best on the test images.
    BDMatch's are from Hang and Zhang, ICML 2024, and the others from Li et al., ICCV 2023.
  published:
    25-labels: {fixmatch: [92.94], iomatch: [93.87, 78.96], bdmatch: [93.86, 79.81]}
