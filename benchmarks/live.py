"""How long after a frame is sent its objects arrive, and how many frames are skipped, over loopback."""

import socket
import threading
import time
from fractions import Fraction
from itertools import islice

import av
import numpy as np

import masklet
from benchmarks import common
from benchmarks.presets import loaded
from masklet.structures.images import RgbImage
from masklet.video import open_video

FPS, FRAMES = 25, 500


def broadcast(listener: socket.socket, images: list[RgbImage], sent: list[float]) -> None:
    """As a camera would: H.264 with no look-ahead, each frame at its time. The encoding is done first."""
    with listener.accept()[0] as peer, peer.makefile("wb", 0) as wire, av.open(wire, "w", "mpegts") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "ultrafast", "tune": "zerolatency"})
        stream.height, stream.width = images[0].shape[:2]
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
        pipeline: masklet.Pipeline = loaded(preset)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(target=broadcast, args=(listener, images, sent := [])).start()
            stream = pipeline.stream(f"tcp://127.0.0.1:{listener.getsockname()[1]}")
            delays = [time.perf_counter() - sent[frame.number] for frame in stream]
        rows.append([preset, np.median(delays), max(delays), FRAMES - len(delays), len(stream.tracks)])
    common.print_table(["Preset", "Median delay (s)", "Longest", f"Skipped, of {FRAMES}", "Tracks"], rows)


if __name__ == "__main__":
    main()
