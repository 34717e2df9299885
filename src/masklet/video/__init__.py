"""Reading footage as a stream of upright RGB frames with real times, and writing video."""

from masklet.video.annotated import read_frames
from masklet.video.finding import find_videos
from masklet.video.fingerprint import footage_files
from masklet.video.live import Feed
from masklet.video.shots import split_windows
from masklet.video.sound import Sound
from masklet.video.sources import Source, Video, open_video, pixel_aspect
from masklet.video.spool import Spool
from masklet.video.writer import check_suffix, write_video

__all__ = [
    "Feed",
    "Sound",
    "Source",
    "Spool",
    "Video",
    "check_suffix",
    "find_videos",
    "footage_files",
    "open_video",
    "pixel_aspect",
    "read_frames",
    "split_windows",
    "write_video",
]
