"""Read footage as a stream of upright RGB frames with timestamps, and write video."""

from masklet.video.annotated import read_frames
from masklet.video.audio import AudioSource
from masklet.video.discovery import find_videos
from masklet.video.disk_cache import DiskFrameCache
from masklet.video.fingerprint import footage_files
from masklet.video.live import LiveSource
from masklet.video.shots import split_windows
from masklet.video.sources import Source, Video, open_video, pixel_aspect
from masklet.video.writer import check_suffix, write_video

__all__ = [
    "AudioSource",
    "DiskFrameCache",
    "LiveSource",
    "Source",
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
