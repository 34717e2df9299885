"""Reading footage as a stream of upright RGB frames with real times, and writing video."""

from masklet.video.annotated import read_frames
from masklet.video.shots import split_windows
from masklet.video.sources import Source, Video, find_videos, open_video
from masklet.video.spool import Spool
from masklet.video.writer import write_video

__all__ = [
    "Source",
    "Spool",
    "Video",
    "find_videos",
    "open_video",
    "read_frames",
    "split_windows",
    "write_video",
]
