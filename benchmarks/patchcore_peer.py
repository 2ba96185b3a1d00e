"""anomalib's PatchCore on the tasks of defects.py, in an environment that has anomalib.

python benchmarks/patchcore_peer.py TASK... [--backbone resnet50.a1_in1k] [--with-pool]

It has anomalib's defaults but for the backbone: 256 px, the second and third stages, a coreset of 10% and 9 neighbours.
PatchCore takes all its training images for good, so it gets the labelled ones alone unless `--with-pool` is given.
On Linux, set MALLOC_MMAP_THRESHOLD_=1000000000 and MALLOC_TRIM_THRESHOLD_=4000000000, or its coreset may take minutes.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore
from sklearn.metrics import roc_auc_score

BATCH = 8


def batches(peer: Patchcore, paths: list[Path]) -> Iterator[torch.Tensor]:
    for start in range(0, len(paths), BATCH):
        images = (read_image(path, as_tensor=True) for path in paths[start : start + BATCH])
        yield torch.stack([peer.pre_processor.transform(image) for image in images])


@torch.no_grad()
def row_of(task: Path, backbone: str, with_pool: bool) -> str:
    train = sorted(task.glob("labeled/good/*")) + (sorted(task.glob("unlabeled/*")) if with_pool else [])
    test = sorted(task.glob("test/*/*"))
    torch.manual_seed(0)
    np.random.seed(0)  # anomalib's random projection draws from it.

    began = perf_counter()
    peer = Patchcore(backbone=backbone)
    peer.model.train()
    for images in batches(peer, train):
        peer.model(images)
    peer.fit()
    fitted = perf_counter()
    peer.model.eval()
    scores = np.concatenate([peer.model(images).pred_score.numpy() for images in batches(peer, test)])
    rate = len(test) / (perf_counter() - fitted)

    defective = np.array([path.parent.name != "good" for path in test])
    caught = np.mean(scores[defective] > np.quantile(scores[~defective], 0.95, method="inverted_cdf"))
    auroc = roc_auc_score(defective, scores)
    return f"| {task.name} | {100 * auroc:.1f} | {100 * caught:.1f} | {fitted - began:.0f} s | {rate:.1f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--backbone", default="resnet50.a1_in1k", help="one of timm's")
    parser.add_argument("--with-pool", action="store_true")
    given = parser.parse_args()
    print("| Task | AUROC | Caught at 5% | Time to fit | Images a second |\n|---|---|---|---|---|")
    for folder in given.tasks:
        print(row_of(folder, given.backbone, given.with_pool), flush=True)
