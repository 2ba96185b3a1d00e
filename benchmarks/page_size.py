"""What a gallery of very many flagged images costs: its size, the job's memory, and the time that a browser takes.

python benchmarks/page_size.py MODEL PHOTOS COUNT...

Each job screens COUNT crops of the photos under PHOTOS at a threshold that flags them all. It needs Linux and
Chromium.
"""

import shutil
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from bdscreen.inputs.scanning import find_images

PHOTOS_USED, CROP_SIDE, OPENINGS = 500, 256, 3
# getrusage would give this process's peak, which a child inherits.
JOB = """from bdscreen.cli import main
main(standalone_mode=False)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
EVERY_CARD = """() => {
    const block = blocks.find(({ list }) => list === "flagged"), reached = new Set();
    for (;;) {
        for (const { open } of block.cards) if (open.querySelector("img")) reached.add(open.title);
        const next = block.node.querySelector(".pager .on");
        if (!next || next.disabled) return reached.size;
        next.click();
    }
}"""


def write_crops(photos: list[Image.Image], folder: Path, numbers: range) -> None:
    for number in numbers:
        left, top = np.random.default_rng(number).integers(CROP_SIDE // 2, size=2).tolist()
        photos[number % len(photos)].crop((left, top, left + CROP_SIDE, top + CROP_SIDE)).save(folder / f"{number}.jpg")


def screen(model: str, folder: Path, *options: str) -> str:
    """Run a job, and return its time and its peak memory in words."""
    words = [model, str(folder / "in"), "--threshold", "-1e9", "--out", str(folder / "rows.csv"), *options]
    began = perf_counter()
    job = subprocess.run([sys.executable, "-c", JOB, *words], capture_output=True, text=True, check=True)
    return f"{perf_counter() - began:.0f} s and {int(job.stdout) / 1024:.0f} MB"


def seconds_to_open(page: Page, file: Path) -> float:
    """Return the time until the page is drawn and its first image has been opened."""
    page.goto("about:blank")
    began = perf_counter()
    page.goto(file.as_uri())
    page.locator("[data-start]").click()
    page.locator("#large").wait_for()
    return perf_counter() - began


def main(model: str, source: str, *counts: str) -> None:
    paths = islice(find_images([Path(source)]), PHOTOS_USED)
    photos = [Image.open(path).convert("RGB").resize((3 * CROP_SIDE // 2,) * 2) for path in paths]
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        folder, written = Path(temporary), 0
        (folder / "in").mkdir()
        browser, file = playwright.chromium.launch(executable_path=shutil.which("chromium")), folder / "page.html"
        for count in sorted(map(int, counts)):
            write_crops(photos, folder / "in", range(written, count))
            written = count
            plain, with_page = screen(model, folder), screen(model, folder, "--top", "20", "--report", str(file))
            print(f"{count:,} flagged: the job takes {with_page}, and without the page {plain}.")
            page = browser.new_page()
            times = ", ".join(f"{seconds_to_open(page, file):.1f}" for _ in range(OPENINGS))
            page.keyboard.press("Escape")
            reached = page.evaluate(EVERY_CARD)
            print(f"  {file.stat().st_size / 1e6:.0f} MB, opened in {times} s; {reached:,} reached.", flush=True)
            page.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
