# What the two cuts of the `fast` recipe cost at equal steps. scratch.yaml has the row with neither.
#   bdkeras benchmark benchmarks/work_cuts.yaml --data EUROSAT --out OUT
extends: scratch.yaml
benchmark:
  methods: [bdmatch]
  cases:
    weak-views-apart: {train.joint_weak_pass: false}
    growing-batch: {train.unlabeled_stages: 3}
