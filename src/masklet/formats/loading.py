"""Detect the format at a path, and read it."""

import gc
import logging
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from masklet.errors import MaskletError, file_errors_explained, missing_file_error
from masklet.formats import coco, cvat, davis, mot, mots, voc, ytvis
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.structures.tracks import Tracks
from masklet.utils.files import PathLike
from masklet.utils.listing import subfolders
from masklet.utils.parsing import error_context, parse_json
from masklet.video.folders import list_files

log = logging.getLogger(__name__)

JSON_NAMES = ("instances.json", "annotations.json", "results.json")
_MAX_UNZIPPED_BYTES = 2**31
_ANNOTATION_PATTERNS = (
    "truth",
    "Annotations*/480p",
    "annotations/instances_*.json",
    "instances_txt",
    "*.json",
)


class NoAnnotationsError(MaskletError):
    """A folder is in no known format. For a dataset's root, `candidates` lists the likely annotations."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.candidates = [path for pattern in _ANNOTATION_PATTERNS for path in sorted(folder.glob(pattern))]

    def __str__(self) -> str:
        hint = " or ".join(map(str, self.candidates[:4]))
        message = f"{self._folder} holds no results or annotations"
        return f"{message} at its top; try {hint}" if hint else message


class Videos(Mapping[str, Tracks]):
    """A mapping from video name to `Tracks`. A video with files of its own is read only when asked for."""

    def __init__(self, readers: Mapping[str, Callable[[], Tracks]], index: ytvis.Index | None = None) -> None:
        self._readers = readers
        self.index = index
        """The ids that these videos and classes have, if they are YouTube-VIS annotations."""

    @file_errors_explained()
    def __getitem__(self, name: str) -> Tracks:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return f"Videos({list(self)})"


def load(path: PathLike, *, like: PathLike | None = None) -> Tracks:
    """Read the tracks of one video.

    Args:
        path: A result, or a file or folder in any format that `load_all` reads.
        like: The annotation file that YouTube-VIS results take their ids from.

    Returns:
        The video's tracks.

    Raises:
        MaskletError: The path can't be read, or doesn't hold exactly one video.
    """
    videos = load_all(path, like=like)
    if len(videos) != 1:
        raise MaskletError(f"{path} holds {len(videos)} videos: name one's folder, or use load_all")
    return next(iter(videos.values()))


@file_errors_explained()
def load_all(path: PathLike, *, like: PathLike | ytvis.Index | None = None, boxes: bool = False) -> Videos:
    """Read masklet's results, YouTube-VIS or COCO JSON, DAVIS or VOC folders, MOT(S) text or CVAT XML.

    Args:
        path: A file or a folder. Its format is detected.
        like: The annotation file that YouTube-VIS results belong to. They need it, as they hold only ids.
        boxes: Whether a COCO annotation that has only a box gets a mask that fills it.

    Returns:
        A mapping from video name to `Tracks`. A video with files of its own is read on each access.

    Raises:
        MaskletError: The path doesn't exist, is in no known format, or is malformed.
    """
    path = Path(path)
    if not path.exists():
        raise missing_file_error(path)
    if path.is_dir():
        if stores := find_stores(path):
            return Videos({name: partial(_read_store, store) for name, store in stores.items()})
        if document := _json_file_in(path):
            return load_all(document, like=like, boxes=boxes)
        if readers := _annotation_readers_in(path):
            return Videos(readers)
        raise NoAnnotationsError(path)
    if path.suffix.lower() in (".json", ".zip"):
        index = like if like is None or isinstance(like, ytvis.Index) else ytvis.Index.read(Path(like))
        return _read_json(path, index, boxes)
    reader = {".sqlite": _read_store, ".txt": _read_text, ".xml": cvat.read}.get(path.suffix.lower())
    if reader is None:
        raise MaskletError(
            f"{path} is not in a format that masklet reads: .sqlite, .json, .zip, .txt or .xml"
        )
    return _in_memory([reader(path)])


def files_read(path: Path) -> Iterator[Path]:
    """Yield the files that `load_all` may read, given this path."""
    if not path.is_dir():
        yield from (path, path.with_name(mots.CLASS_FILE), path.with_name(mot.CLASS_FILE))
    elif stores := find_stores(path):
        yield from stores.values()
    elif document := _json_file_in(path):
        yield document
    else:
        yield from (*path.glob("*"), *path.glob("*/*.[pP][nN][gG]"), *path.glob("gt/*"), *path.glob("*/gt/*"))


def _json_file_in(folder: Path) -> Path | None:
    """Return the folder's JSON file of annotations or results, if it has one under a usual name."""
    return next((folder / name for name in JSON_NAMES if (folder / name).exists()), None)


def _read_store(path: Path) -> Tracks:
    store = Store.open(path)
    if damage := store.meta.get("damage"):
        log.warning("%s holds only a part of its video: %s", path.parent, damage)
    return store.tracks()


def _read_text(path: Path) -> Tracks:
    with error_context(path):
        text = path.read_text(encoding="utf-8-sig")
    return mot.parse(text, path) if mot.is_mot(text) else mots.parse(text, path)


def _annotation_readers_in(path: Path) -> dict[str, Callable[[], Tracks]]:
    """Return a reader for each video in a folder of VOC, DAVIS, CVAT or MOT(S) files, by video name."""
    if (path / voc.OBJECT_FOLDER).is_dir():
        return voc.readers(path)
    if sequences := [each for each in (path, *subfolders(path)) if (each / mot.TRUTH_FILE).exists()]:
        return {each.resolve().name: partial(_read_text, each / mot.TRUTH_FILE) for each in sequences}
    if list_files(path, [".png"]):
        return {path.resolve().name: partial(davis.read, path)}
    if folders := [folder for folder in subfolders(path) if list_files(folder, [".png"])]:
        return {folder.name: partial(davis.read, folder) for folder in folders}
    if files := list_files(path, [".xml"]):
        return {file.stem: partial(cvat.read, file) for file in files}
    files = [file for file in list_files(path, [".txt"]) if file.name != mot.CLASS_FILE]
    return {file.stem: partial(_read_text, file) for file in files}


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would scan a growing document again and again for absent cycles."""
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


@_gc_paused()
def _read_json(path: Path, like: ytvis.Index | None, boxes: bool) -> Videos:
    """Read YouTube-VIS results or annotations, or COCO annotations, from a JSON file or a zip archive."""
    with error_context(path):
        document = parse_json(_unzip(path) if path.suffix.lower() == ".zip" else path.read_bytes())
        if isinstance(document, list):
            if like is None:
                raise ValueError("YouTube-VIS results hold only ids: give their annotation file with `like`")
            return _in_memory(ytvis.read_results(document, path, like))
        if isinstance(document, dict) and "images" in document:
            return _in_memory(coco.read(document, path, boxes))
        if isinstance(document, dict) and "videos" in document:
            index = ytvis.Index.of(document, path)
            return _in_memory(ytvis.read_annotations(document, path, index), index)
        raise ValueError("it is neither YouTube-VIS nor COCO: it lists no videos and no images")


def _unzip(path: Path) -> bytes:
    """Return the `results.json` in a YouTube-VIS submission's archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo("results.json").file_size > _MAX_UNZIPPED_BYTES:
                raise ValueError("its results.json is above the limit of 2 GB")
            return archive.read("results.json")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError("not a zip archive with a results.json at its top") from error


def _in_memory(videos: list[Tracks], index: ytvis.Index | None = None) -> Videos:
    """Wrap tracks that have been read already. Their videos' names must differ."""
    named: dict[str, Tracks] = {}
    for tracks in videos:
        if named.setdefault(tracks.video.name, tracks) is not tracks:
            raise ValueError(f"two videos are called {tracks.video.name}")
    return Videos({name: partial(named.__getitem__, name) for name in named}, index)
