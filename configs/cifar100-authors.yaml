# The CIFAR-100 table with the network exactly as BDMatch's authors ran it, and in float32. Not yet reproduced here.
#   bdkeras benchmark cifar100-authors --out table
extends: cifar100
wrn: {skip_preactivation: true, pad_both_sides: true}
train: {precision: float32}
