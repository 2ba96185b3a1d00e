"""The time and memory of `predict --every 1` on a short and a long video: python benchmarks/video_cost.py WORK

The videos and a toy model are made in WORK, so the figures are those of all but the network. It needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from runpy import run_path
from time import perf_counter

import av

SUPPORT = Path(__file__).resolve().parents[1] / "tests" / "support"
MINUTES = (6, 60)
WIDTH, HEIGHT, CLIP_SECONDS = 640, 360, 4


def repeat(clip: Path, times: int, video: Path) -> None:
    """Write a video that plays a clip so many times, without encoding it again."""
    with av.open(video, "w") as target:
        for turn in range(times):
            with av.open(clip) as source:
                stream = source.streams.video[0]
                copy = target.streams.video[0] if turn else target.add_stream_from_template(stream)
                for packet in source.demux(stream):
                    if packet.pts is not None and packet.dts is not None:
                        shift = round(turn * CLIP_SECONDS / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, copy
                        target.mux(packet)


def prepare(work: Path) -> None:
    """Write the model and the videos. Half of their frames are flagged."""
    videos = run_path(str(SUPPORT / "videos.py"))
    run_path(str(SUPPORT / "color_model.py"))["write_color_model"](work / "model.onnx", size=224)
    frames = videos["moving"](CLIP_SECONDS * videos["RATE"], WIDTH, HEIGHT)
    videos["write_video"](work / "clip.mp4", frames, gop=50)
    for minutes in MINUTES:
        repeat(work / "clip.mp4", minutes * 60 // CLIP_SECONDS, work / f"{minutes}.mp4")


def screen(work: Path, *words: str) -> tuple[float, float]:
    """Run one job, and return its seconds and its peak megabytes."""
    command = [sys.executable, "-m", "bdscreen", "model.onnx", *words, "--every", "1", "--out", "rows.csv"]
    began = perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=work, stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    # In a process of its own, as a child's peak memory starts at its parent's.
    if not (maker := os.fork()):
        prepare(work)
        os._exit(0)
    assert os.waitpid(maker, 0)[1] == 0
    for options in ([], ["--review", "review.csv", "--top", "20"]):
        for minutes in MINUTES:
            seconds, megabytes = screen(work, f"{minutes}.mp4", *options)
            rows = (work / "rows.csv").read_text().count("\n") - 1
            print(f"{minutes} minutes {' '.join(options)}: {rows:,} rows in {seconds:.0f} s and {megabytes:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    main(parser.parse_args().work)
