data: {folder: task/test, split: {known: 3, labels_per_class: 1, held_out_per_class: 1}}
