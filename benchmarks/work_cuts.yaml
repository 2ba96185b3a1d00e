# What the two cuts of the `fast` recipe cost at equal steps. The table is in docs/developing/speed.md.
#   bdkeras benchmark benchmarks/work_cuts.yaml --data EUROSAT --out OUT
extends: cpu
steps: 3000
data:
  image_size: 16
  split: {classes: [AnnualCrop, Forest, Highway, Industrial, Pasture, SeaLake], labels_per_class: 25}
bdmatch: {confidence_threshold: 0.99}
novelty: {threshold: method}

benchmark:
  methods: [bdmatch]
  cases:
    neither: {}
    weak-views-apart: {train.joint_weak_pass: false}
    growing-batch: {train.unlabeled_stages: 3}
