"""The pictures that a set of tracks belongs to."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from masklet.errors import MaskletError
from masklet.structures.images import RgbImage
from masklet.structures.tracks import VideoInfo
from masklet.video import folders
from masklet.video.sources import Video, open_video


def read_frames(info: VideoInfo) -> Iterator[RgbImage]:
    """One for each of its frames, provided that the footage is still there, the same and of the same size."""
    if info.source is None:
        raise MaskletError(f"the pictures of {info.name} are needed, but its tracks don't say where they are")
    if not info.source.exists():
        raise MaskletError(f"the video of {info.name} is no longer at {info.source}")
    if info.frame_names and info.source.is_dir() and not info.fingerprint:
        images = folders.read_images(_named(info.source, info.frame_names))
    else:
        video = open_video(info.source)
        if info.fingerprint and video.fingerprint != info.fingerprint:
            raise MaskletError(f"{info.source} has changed since its tracks were made")
        images = _numbered(info, video)
    for index, image in enumerate(images):
        if (shape := image.shape[:2]) != (info.height, info.width):
            raise MaskletError(
                f"frame {info.frame_stem(index)} of {info.source} is {shape[1]}×{shape[0]}, "
                f"but its masks are {info.width}×{info.height}"
            )
        yield image


def _named(folder: Path, names: Sequence[str]) -> list[Path]:
    """A name may have another suffix than its picture, as a mask's file does."""
    files = [folder / name for name in names]
    if not all(file.is_file() for file in files):
        by_stem = {file.stem: file for file in folders.list_files(folder)}
        if lacking := [file.name for file in files if file.stem not in by_stem]:
            raise MaskletError(f"{folder} has no picture for {lacking[0]}")
        files = [by_stem[file.stem] for file in files]
    return files


def _numbered(info: VideoInfo, video: Video) -> Iterator[RgbImage]:
    """Frames that are named 0, 5, 10 are those of the video. Named 7, 8, 9, they must be all that it has."""
    numbers: Sequence[int] | None = info.frame_numbers
    stems = [Path(name).stem for name in info.frame_names or () if not info.fingerprint]
    if stems and all(map(str.isdecimal, stems)) and int(stems[-1]) - int(stems[0]) >= len(stems):
        numbers = numbers or list(map(int, stems))
    whole = not (numbers or info.open_ended or info.fingerprint)
    frames = video.frames(only=numbers and (numbers if isinstance(numbers, range) else set(numbers)))
    for number in numbers or range(info.num_frames):
        if not (frame := next((frame for frame in frames if frame.index == number), None)):
            raise MaskletError(f"{video.path} ends before frame {number}, which {info.name} has")
        yield frame.image
    if whole and next(frames, None):
        raise MaskletError(f"{video.path} has more frames than the {info.num_frames} of its annotations")
