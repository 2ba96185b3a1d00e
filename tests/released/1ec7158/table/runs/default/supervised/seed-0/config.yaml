method: supervised
backbone: tiny
seed: 0
steps: 2
time_limit: null
data:
  labeled: []
  unlabeled: []
  val: []
  test: []
  other_test: []
  noise_test: 0
  folder: ../../../../../task/test
  tfds: null
  split:
    classes: null
    known: 3
    labels_per_class: 1
    pool_per_class: null
    novel_per_class: null
    imbalance: 1.0
    pool_imbalance: null
    shape: long-tailed
    pool: matched
    shuffle: true
    allow_short_pool: false
    test: uniform
    test_per_class: null
    test_imbalance: 10.0
    held_out_per_class: 1
  image_size: 8
  crop_from: null
  resize: stretch
  pool_includes_labeled: true
augment:
  presets:
  - keep-color
  shift: 0.125
  padding: reflect
  policy: fixmatch
  operations: 0
  cutout: 0.5
train:
  labeled_batch: 8
  unlabeled_batch: 8
  optimizer: sgd
  schedule: cosine
  learning_rate: 0.03
  momentum: 0.9
  weight_decay: 0.0005
  decoupled_decay: 0.0
  ema_decay: 0.999
  ema_batch_norm: true
  horizon_share: 0.05
  joint_weak_pass: true
  unlabeled_stages: 1
  precision: auto
  xla: null
  steps_per_execution: null
  log_every: 4
  checkpoint_every: 1024
  test_every: null
frozen:
  grid: 4
  grid_weight: 0.25
  dropout: 0.3
  pool_limit: 10000
finetune:
  enabled: false
  blocks: 2
  learning_rate: 0.001
  backbone_rate: 0.1
  labeled_batch: 8
  unlabeled_batch: 16
  whole_pool: false
novelty:
  threshold: calibrated
  keep_known: 0.95
  folds: 5
  distance_guard: true
supervised: {}
