"""Small video files, written through PyAV."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

CODECS = {".webm": "libvpx-vp9", ".mpg": "mpeg2video", ".wmv": "wmv2", ".flv": "flv"}
RATE = 25


def moving(count, width=64, height=48):
    """Noise that drifts and changes its colour, so that no two frames score alike. It turns dark in the second half."""
    noise = np.random.default_rng(0).integers(0, 40, (height, width, 3))
    for number in range(count):
        color = (210 * (number < count // 2), number * 7 % 100, number * 3 % 100)
        yield (np.roll(noise, number, axis=1) + color).astype(np.uint8)


def write_video(path, frames, codec=None, times=None, options=None, sound=0, prepare=None, pix_fmt="yuv420p", gop=10):
    """`times` are in milliseconds, `sound` is a number of seconds, and `prepare` gets the stream."""
    frames = list(frames)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as file:
        stream = file.add_stream(codec or CODECS.get(Path(path).suffix, "libx264"), RATE)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.gop_size, stream.thread_count = pix_fmt, gop, 1
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        audio = file.add_stream("aac", 8000, layout="mono") if sound else None
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = times[number] if times else number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*audio.encode(silence), *audio.encode()])
    return str(path)


def pictures_in(path):
    with av.open(str(path)) as file:
        return [frame.to_image() for frame in file.decode(video=0)]
