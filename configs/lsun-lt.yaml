# A reconstruction of the ABC paper's long-tailed LSUN: 7.4 million images. It needs a GPU. Not yet reproduced here.
#   bdkeras benchmark lsun-lt --data FOLDER --out table
# Export LSUN's LMDB databases first, so that FOLDER has train/ and val/, each with a folder for each class below.
# At 32 px their pixels take 23 GB. For a hundredth of the size, add
#   --set data.split.labels_per_class=6000 --set data.split.pool_per_class=24000
extends: abc-paper
data:
  tfds: null
  split:
    # From the most images to the fewest, so that each class can supply its part of the long tail.
    classes: [bedroom, kitchen, living_room, bridge, tower, dining_room, restaurant, conference_room, classroom,
      church_outdoor]
    labels_per_class: 600000
    pool_per_class: 2400000

benchmark:
  methods: [paper]
  metrics: [inlier_accuracy, minority_accuracy]
  cases:
    lsun: {}
  reconstructed: >
    The ratio of 100 and the 20% of labels are the paper's. Chosen here: classes ranked by size, 3 million images in the
    largest, the validation images as the test set, and the network and schedule of CIFAR-10, at 32 px.
  source: Lee, Shin and Kim, NeurIPS 2021.
  published:
    lsun: {fixmatch: [73.1, 55.3], crt: [77.0, 71.5], darp: [71.0, 51.8], crt:darp: [75.8, 69.5], abc: [78.9, 75.5],
      remixmatch: [69.4, 49.1], crt:remixmatch: [75.4, 69.5], darp:remixmatch: [65.6, 44.1],
      crt:darp:remixmatch: [72.1, 67.5], abc:remixmatch: [76.9, 69.5]}
