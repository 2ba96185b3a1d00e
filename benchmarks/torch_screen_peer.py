"""The usual screening script, in transformers and Pillow: python benchmarks/torch_screen_peer.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

MEAN, DEVIATION, BATCH = np.array([0.485, 0.456, 0.406], "f4"), np.array([0.229, 0.224, 0.225], "f4"), 8

if __name__ == "__main__":
    backbone = AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True).eval()
    head, files = torch.nn.Linear(384, 6), sorted(Path(sys.argv[1]).iterdir())
    print("path,class")
    with torch.inference_mode():
        for start in range(0, len(files), BATCH):
            batch = files[start : start + BATCH]
            pixels = np.array([Image.open(file).convert("RGB").resize((224, 224)) for file in batch], "f4")
            features = backbone(torch.from_numpy((pixels / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2)).pooler_output
            for file, number in zip(batch, head(features).argmax(1).tolist(), strict=True):
                print(f"{file},{number}", flush=True)
