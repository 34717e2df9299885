"""Telling which format a path holds, and reading it."""

import gc
import logging
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from masklet.errors import MaskletError, file_errors_explained, missing_file_error
from masklet.formats import coco, cvat, davis, mots, voc, ytvis
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.structures.tracks import Tracks
from masklet.utils.files import PathLike
from masklet.utils.listing import subfolders
from masklet.utils.parsing import error_context, parse_json
from masklet.video.folders import list_files

log = logging.getLogger(__name__)


JSON_NAMES = ("instances.json", "annotations.json", "results.json")
_MAX_UNZIPPED = 2**31
_USUAL_PLACES = ("truth", "Annotations*/480p", "annotations/instances_*.json", "instances_txt", "*.json")


class NoAnnotationsError(MaskletError):
    """A folder is in no format, though it may be a data set's root with annotations `inside`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.inside = [path for pattern in _USUAL_PLACES for path in sorted(folder.glob(pattern))]

    def __str__(self) -> str:
        hint = " or ".join(map(str, self.inside[:4]))
        return f"{self._folder} holds no results or annotations" + (hint and f" at its top; try {hint}")


class Videos(Mapping[str, Tracks]):
    """Tracks by their video's name. A video with files of its own is read only when it is asked for."""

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
    """The tracks of one video, from a result or from any format that `load_all` reads."""
    videos = load_all(path, like=like)
    if len(videos) != 1:
        raise MaskletError(f"{path} holds {len(videos)} videos: name one's folder, or use load_all")
    return next(iter(videos.values()))


@file_errors_explained()
def load_all(path: PathLike, *, like: PathLike | ytvis.Index | None = None, boxes: bool = False) -> Videos:
    """Read masklet's results, YouTube-VIS or COCO JSON, DAVIS or VOC folders, MOTS text or CVAT XML.

    YouTube-VIS results hold only ids, so they need the annotation file that they are `like`.
    With `boxes`, a COCO annotation that has only a box gets a mask that fills it.
    """
    path = Path(path)
    if not path.exists():
        raise missing_file_error(path)
    if path.is_dir():
        if stores := find_stores(path):
            return Videos({name: partial(_read_store, store) for name, store in stores.items()})
        if documents := [path / name for name in JSON_NAMES if (path / name).exists()]:
            return load_all(documents[0], like=like, boxes=boxes)
        if readers := _annotation_readers_in(path):
            return Videos(readers)
        raise NoAnnotationsError(path)
    if path.suffix.lower() in (".json", ".zip"):
        index = like if like is None or isinstance(like, ytvis.Index) else ytvis.Index.read(Path(like))
        return _read_json(path, index, boxes)
    if not (
        reader := {".sqlite": _read_store, ".txt": mots.read, ".xml": cvat.read}.get(path.suffix.lower())
    ):
        raise MaskletError(
            f"{path} is not in a format that masklet reads: .sqlite, .json, .zip, .txt or .xml"
        )
    return _held([reader(path)])


def files_read(path: Path) -> Iterator[Path]:
    """Yield the files that `load_all` may read, given this path."""
    if not path.is_dir():
        yield from (path, path.with_name(mots.CLASS_FILE))
    elif stores := find_stores(path):
        yield from stores.values()
    elif documents := [path / name for name in JSON_NAMES if (path / name).exists()]:
        yield documents[0]
    else:
        yield from (*path.glob("*"), *path.glob("*/*.[pP][nN][gG]"))


def _read_store(path: Path) -> Tracks:
    store = Store.open(path)
    if damage := store.meta.get("damage"):
        log.warning("%s holds only a part of its video: %s", path.parent, damage)
    return store.tracks()


def _annotation_readers_in(path: Path) -> dict[str, Callable[[], Tracks]]:
    if (path / voc.OBJECTS).is_dir():
        return voc.readers(path)
    if list_files(path, [".png"]):
        return {path.resolve().name: partial(davis.read, path)}
    if folders := [folder for folder in subfolders(path) if list_files(folder, [".png"])]:
        return {folder.name: partial(davis.read, folder) for folder in folders}
    if files := list_files(path, [".xml"]):
        return {file.stem: partial(cvat.read, file) for file in files}
    return {file.stem: partial(mots.read, file) for file in list_files(path, [".txt"])}


@contextmanager
def _uncollected() -> Iterator[None]:
    """A document has no cycles, but the collector would search it again and again as it grows."""
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


@_uncollected()
def _read_json(path: Path, like: ytvis.Index | None, boxes: bool) -> Videos:
    with error_context(path):
        document = parse_json(_unzip(path) if path.suffix.lower() == ".zip" else path.read_bytes())
        if isinstance(document, list):
            if like is None:
                raise ValueError("YouTube-VIS results hold only ids: give their annotation file with `like`")
            return _held(ytvis.read_results(document, path, like))
        if isinstance(document, dict) and "images" in document:
            return _held(coco.read(document, path, boxes))
        if isinstance(document, dict) and "videos" in document:
            index = ytvis.Index.of(document, path)
            return _held(ytvis.read_annotations(document, path, index), index)
        raise ValueError("it is neither YouTube-VIS nor COCO: it lists no videos and no images")


def _unzip(path: Path) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo("results.json").file_size > _MAX_UNZIPPED:
                raise ValueError("its results.json is above the limit of 2 GB")
            return archive.read("results.json")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError("not a zip archive with a results.json at its top") from error


def _held(videos: list[Tracks], index: ytvis.Index | None = None) -> Videos:
    named: dict[str, Tracks] = {}
    for tracks in videos:
        if named.setdefault(tracks.video.name, tracks) is not tracks:
            raise ValueError(f"two videos are called {tracks.video.name}")
    return Videos({name: partial(named.__getitem__, name) for name in named}, index)
