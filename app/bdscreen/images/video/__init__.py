"""Frames of video files. Only `decoding` and `pictures` import the decoder, which is an extra."""
