# A small network from scratch, for a CPU and images that stay recognisable at 32 px.
#   bdkeras fit cpu --labeled L --unlabeled U --out run
# Its scores are in docs/research/results.md.
backbone: wrn-10-1
time_limit: 10m
data:
  image_size: 32
train:
  labeled_batch: 32
  unlabeled_batch: 64
