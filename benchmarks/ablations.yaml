# BDMatch's ablations on frozen DINOv2 features. The tables are in docs/research/comparisons.md.
#   bdkeras benchmark benchmarks/ablations.yaml --data CIFAR10 --out OUT
data:
  split: {classes: [bird, cat, deer, dog, frog, horse], labels_per_class: 4, pool_per_class: 200, novel_per_class: 200}
novelty: {threshold: method, folds: null}

benchmark:
  methods: ["bdmatch:*"]
  cases:
    seeded: {}
    unseeded: {bdmatch.pool_seeding: false}
