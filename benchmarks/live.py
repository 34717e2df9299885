"""Measure the latency of a stream over loopback, and how many of its frames are skipped."""

import socket
import threading
import time
from fractions import Fraction
from itertools import islice

import av
import numpy as np

from benchmarks import common
from masklet.structures.images import RgbImage
from masklet.video import open_video

FPS = 25
FRAMES = 500


def broadcast(listener: socket.socket, images: list[RgbImage], sent: list[float]) -> None:
    """Send images as a camera would: in H.264 with no look-ahead, each at its time.

    They are all encoded first. `sent` gets the time at which each one leaves.
    """
    with listener.accept()[0] as peer, peer.makefile("wb", 0) as wire, av.open(wire, "w", "mpegts") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "ultrafast", "tune": "zerolatency"})
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        packets = []
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, FPS)
            packets += stream.encode(frame)
        start = time.perf_counter()
        for number, packet in enumerate(packets):
            time.sleep(max(start + number / FPS - time.perf_counter(), 0))
            sent.append(time.perf_counter())
            output.mux(packet)


def main() -> None:
    (source,) = common.videos(common.parser(__doc__).parse_args().data, "six-people").values()
    print(common.processor(), end="\n\n")
    images, rows = [decoded.image for decoded in islice(open_video(source).frames(), FRAMES)], []
    for preset in ("fast", "balanced", "accurate"):
        pipeline = common.warm_pipeline(preset)
        sent: list[float] = []
        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(target=broadcast, args=(listener, images, sent)).start()
            stream = pipeline.stream(f"tcp://127.0.0.1:{listener.getsockname()[1]}")
            delays = [time.perf_counter() - sent[frame.number] for frame in stream]
        rows.append([preset, np.median(delays), max(delays), FRAMES - len(delays), len(stream.tracks)])
    common.print_table(["Preset", "Median latency (s)", "Longest", f"Skipped, of {FRAMES}", "Tracks"], rows)


if __name__ == "__main__":
    main()
