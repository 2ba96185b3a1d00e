# Ten minutes from scratch on a GPU, with the work that teaches least left out. See docs/developing/speed.md.
#   bdkeras fit fast --labeled L --unlabeled U --out run
backbone: wrn-28-2
time_limit: 10m
train: {joint_weak_pass: false, unlabeled_stages: 3}
