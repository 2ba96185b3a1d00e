# The recipe of `bdkeras demo`: 8×8 handwritten digits, enlarged.
# Its time and scores are in docs/research/results.md.
backbone: wrn-10-1
steps: 1000
data:
  image_size: 16
augment:
  presets: [no-flip]
train:
  labeled_batch: 32
  unlabeled_batch: 64
