import av
import numpy as np
import pytest
from PIL import Image

from masklet import MaskletError
from masklet.video import find_videos, open_video, write_video
from tests.footage import alike, encode
from tests.scenes import save, scene

IMAGE = scene(("red", 10, 10), ("blue", 150, 70))


def read(source, **options):
    return list(open_video(source, **options).frames())


def test_each_frame_keeps_its_time_and_its_colours(tmp_path):
    times = [0, 1001 / 30000, 2002 / 30000, 0.5, 1.75]
    write_video(tmp_path / "a.mp4", [(time, IMAGE) for time in times], 30)
    frames = read(tmp_path / "a.mp4")
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert frames[0].image[15:45, 15:35].mean((0, 1)) == pytest.approx(
        IMAGE[15:45, 15:35].mean((0, 1)), abs=3
    )
    assert [frame.time for frame in read(tmp_path / "a.mp4", fps=2)] == [0, 0.5, 1, 1.5, 2]


def test_written_video_is_what_browsers_play(tmp_path):
    path = save(tmp_path / "odd.mp4", [IMAGE[:49, :65]] * 3)
    with av.open(str(path)) as container:
        codec = container.streams.video[0].cctx
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 50, 66)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_rotation_and_mirror_are_applied(tmp_path, turns, mirror):
    path = encode(tmp_path / "a.mp4", [IMAGE], rotation=90 * turns, mirror=mirror)
    assert alike(read(path)[0].image, np.rot90(IMAGE, turns)[:, :: -1 if mirror else 1])


@pytest.mark.parametrize("name", ["raw.h264", "late.ts"])
def test_time_counts_from_the_first_frame(tmp_path, name):
    frames = read(
        encode(tmp_path / name, [IMAGE] * 6, 10 + np.arange(6) / 10, options={"x264-params": "force-cfr=1"})
    )
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 10)


def test_joined_clips_keep_the_first_size_and_a_rising_clock(tmp_path):
    clips = encode(tmp_path / "a.ts", [IMAGE] * 6), encode(tmp_path / "b.ts", [IMAGE[:60, :80]] * 6)
    (tmp_path / "both.ts").write_bytes(b"".join(clip.read_bytes() for clip in clips))
    frames = read(tmp_path / "both.ts")
    assert {frame.image.shape for frame in frames} == {IMAGE.shape}
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 10)


def test_metadata_that_is_not_utf_8_is_no_obstacle(tmp_path):
    path = encode(tmp_path / "a.mp4", [IMAGE] * 2)
    clean = path.read_bytes()
    assert b"Lavf" in clean
    path.write_bytes(clean.replace(b"Lavf", b"caf\xe9"))
    assert len(read(path)) == 2


def test_a_name_is_never_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "cam:1 видео 50%.MP4", [IMAGE])
    assert open_video("cam:1 видео 50%.MP4").name == "cam:1 видео 50%"
    assert len(read("cam:1 видео 50%.MP4")) == 1


def test_a_folder_is_read_in_natural_order_without_its_litter(tmp_path):
    for number in (10, 2, 1):
        Image.new("L", (8, 6), number).save(tmp_path / f"frame_{number}.PNG")
    for litter in (".DS_Store", "._frame_1.png", "Thumbs.db"):
        (tmp_path / litter).write_text("litter")
    frames = read(tmp_path)
    assert [(frame.image[0, 0].tolist(), frame.time) for frame in frames] == [
        ([1, 1, 1], 0),
        ([2, 2, 2], 1 / 24),
        ([10, 10, 10], 2 / 24),
    ]


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(IMAGE)).save(tmp_path / "0.jpg", exif=exif, quality=98)
    assert alike(read(tmp_path)[0].image, IMAGE)


def test_16_bit_frames_share_one_range(tmp_path):
    for index, (low, high) in enumerate([(1000, 2000), (1000, 6100)]):
        Image.fromarray(np.array([[low, high]] * 4, np.uint16)).save(tmp_path / f"{index}.png")
    assert [frame.image[0, :, 0].tolist() for frame in read(tmp_path)] == [[0, 50], [0, 255]]


def test_frames_in_memory_become_rgb_copies():
    grey = np.full((6, 8), 9, np.uint8)
    frames = read(
        iter([grey, grey[..., None], np.dstack([grey] * 3), np.dstack([grey] * 4), Image.fromarray(grey)])
    )
    assert all(np.array_equal(frame.image, np.full((6, 8, 3), 9)) for frame in frames)
    assert not np.shares_memory(read([IMAGE])[0].image, IMAGE)


@pytest.mark.parametrize(
    ("source", "message"),
    [([IMAGE / 255], "must be uint8"), (IMAGE, "single image"), ([], "holds no frames")],
)
def test_unusable_frames_are_refused(source, message):
    with pytest.raises(MaskletError, match=message):
        read(source)


def test_frames_past_the_limit_are_refused_before_they_are_decoded(tmp_path):
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W12000 H9000 F25:1 C420jpeg\nFRAME\n")
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/0.pgm").write_bytes(b"P5 9300 9300 255 ")
    encode(tmp_path / "stretched.mp4", [IMAGE], aspect=100)
    for source in (*tmp_path.iterdir(), [np.zeros((2, 20_000), np.uint8)]):
        with pytest.raises(MaskletError, match="above the limit of 85 megapixels"):
            read(source)


def test_videos_with_one_stem_get_different_names(tmp_path):
    paths = [tmp_path / name for name in ("a/clip.mp4", "b/clip.mp4", "b/clip.mov", "b/other.mp4")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert set(find_videos([tmp_path / "a", tmp_path / "b", paths[0]])) == {
        "a-clip.mp4",
        "b-clip.mp4",
        "clip.mov",
        "other",
    }


def test_videos_among_photographs_are_found_and_any_left_out_are_named(tmp_path, caplog):
    for name in ("a.mp4", "b.mov", *(f"{n}.jpg" for n in range(9)), "day2/c.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert (list(find_videos([tmp_path])), "such as day2" in caplog.text) == (["a", "b"], True)
    (tmp_path / "b.mov").unlink()
    assert (list(find_videos([tmp_path])), "left out a.mp4" in caplog.text) == ([tmp_path.name], True)
