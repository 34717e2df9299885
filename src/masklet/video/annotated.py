"""Read the frames that a set of tracks annotates."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from masklet.errors import MaskletError
from masklet.structures.images import RgbImage
from masklet.structures.video_info import VideoInfo
from masklet.video import folders
from masklet.video.sources import Video, open_video


def read_frames(info: VideoInfo) -> Iterator[RgbImage]:
    """Yield an image for each frame that `info` describes.

    Raise `MaskletError` if the footage is missing, has changed, or is not of the masks' size.
    """
    if info.source is None:
        raise MaskletError(f"the images of {info.name} are needed, but its tracks don't say where they are")
    if not info.source.exists():
        raise MaskletError(f"the video of {info.name} is no longer at {info.source}")
    if info.frame_names and info.source.is_dir() and not info.fingerprint:
        images = folders.read_images(_image_files(info.source, info.frame_names))
    else:
        video = open_video(info.source)
        if info.fingerprint and video.fingerprint != info.fingerprint:
            raise MaskletError(f"{info.source} has changed since its tracks were made")
        images = _select_frames(info, video)
    for index, image in enumerate(images):
        if (shape := image.shape[:2]) != (info.height, info.width):
            raise MaskletError(
                f"frame {info.frame_stem(index)} of {info.source} is {shape[1]}×{shape[0]}, "
                f"but its masks are {info.width}×{info.height}"
            )
        yield image


def _image_files(folder: Path, names: Sequence[str]) -> list[Path]:
    """Return the image file for each frame name. A name may have another suffix, as a mask's file does."""
    files = [folder / name for name in names]
    if not all(file.is_file() for file in files):
        by_stem = {file.stem: file for file in folders.list_files(folder)}
        if missing := [file.name for file in files if file.stem not in by_stem]:
            raise MaskletError(f"{folder} has no image for {missing[0]}")
        files = [by_stem[file.stem] for file in files]
    return files


def _select_frames(info: VideoInfo, video: Video) -> Iterator[RgbImage]:
    """Yield the video's frames that are annotated.

    Names with gaps, such as 0, 5, 10, are frame numbers. Consecutive ones, such as 7, 8, 9, must
    cover the whole video.
    """
    numbers: Sequence[int] | None = info.frame_numbers
    if not numbers and not info.fingerprint:
        stems = [Path(name).stem for name in info.frame_names or ()]
        if stems and all(map(str.isdecimal, stems)) and int(stems[-1]) - int(stems[0]) >= len(stems):
            numbers = list(map(int, stems))
    covers_video = not (numbers or info.open_ended or info.fingerprint)
    frames = video.frames(only=numbers if numbers is None or isinstance(numbers, range) else set(numbers))
    for number in numbers or range(info.num_frames):
        frame = next((frame for frame in frames if frame.index == number), None)
        if frame is None:
            raise MaskletError(f"{video.path} ends before frame {number}, which {info.name} has")
        yield frame.image
    if covers_video and next(frames, None):
        raise MaskletError(f"{video.path} has more frames than the {info.num_frames} of its annotations")
