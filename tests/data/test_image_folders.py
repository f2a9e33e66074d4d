import io

import numpy as np
import pytest
from PIL import Image

from tests.packing import picture
from unskew.core.errors import InputError
from unskew.data.readers import image_files
from unskew.data.readers.image_folders import load_image_folders, read_new_images

RED = picture("red")


@pytest.fixture
def folder(tmp_path):
    """Write files: each a name for a red square, or a name and its bytes."""

    def write(*names, **contents):
        for name, content in (dict.fromkeys(names, RED) | contents).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return write


def load(path, size=None, test=None):
    return load_image_folders({"data": path}, test, size)


def table(dataset, rows):
    sites = [None] * len(rows) if rows.site is None else [dataset.sites[s] for s in rows.site]
    return [(site, dataset.classes[y]) for site, y in zip(sites, rows.y, strict=True)]


def saved(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def test_small_images_of_one_size_are_kept_exactly(folder):
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    content = saved(Image.fromarray(pixels), "PNG")
    dataset = load(folder(**{"b/1.png": content, "a/1.PNG": content}))
    assert np.array_equal(dataset.train.x[0], pixels.transpose(2, 0, 1))
    assert (table(dataset, dataset.train), dataset.test) == ([(None, "a"), (None, "b")], None)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (picture(90, (30, 9), "L"), [90, 90, 90]),
        (picture(1, (3, 3), "1", "BMP"), [255, 255, 255]),
        (picture((0, 0, 255), (9, 9), "P", "GIF"), [0, 0, 255]),
        (picture((0, 0, 0, 0), (9, 9), "RGBA"), [255, 255, 255]),
        (picture((0, 255), (9, 9), "LA"), [0, 0, 0]),
        (picture((255, 0, 0, 0), (9, 9), "CMYK", "TIFF"), [0, 255, 255]),
        (picture((10, 120, 240), (400, 300), "RGB", "JPEG"), [10, 120, 240]),
        (picture((10, 120, 240), (40, 30), "RGB", "WEBP"), [10, 120, 240]),
    ],
    ids=["grey", "bits", "palette", "clear", "grey-alpha", "cmyk", "jpeg", "webp"],
)
def test_any_size_and_mode_whatever_the_suffix(folder, content, expected):
    dataset = load(folder("b/1.png", **{"a/1.jpg": content}), size=6)
    assert dataset.input_shape == (3, 6, 6)
    assert dataset.train.x[0, :, 3, 3].tolist() == pytest.approx(expected, abs=3)


def test_twelve_bit_scans_use_the_whole_range(folder):
    scan = saved(Image.fromarray(np.uint16([[0, 819], [2457, 4095]])), "PNG")
    dataset = load(folder(**{"a/1.png": scan, "b/1.png": scan}))
    assert dataset.train.x[0].tolist() == [[[0, 51], [153, 255]]]


def test_photographs_are_turned_as_the_camera_says(folder):
    upright = np.uint8([[1, 2, 3], [4, 5, 6]])
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    sideways = saved(Image.fromarray(np.rot90(upright)), "PNG", exif=exif)
    plain = saved(Image.fromarray(upright), "PNG")
    dataset = load(folder(**{"a/1.png": sideways, "b/1.png": plain}))
    assert dataset.train.x[:, 0].tolist() == [upright.tolist()] * 2


@pytest.mark.parametrize(("sides", "side"), [((10, 20, 300), 20), ((200, 200, 200), 64)])
def test_the_default_size(folder, sides, side):
    files = {f"{n}/1.png": picture(0, (s, s), "L") for n, s in enumerate(sides)}
    assert load(folder(**files)).input_shape == (1, side, side)


@pytest.mark.parametrize("pattern", ["{site}/{part}/{label}", "{part}/{site}/{label}"])
def test_sites_with_their_own_test_images(folder, pattern):
    places = [
        ("n", "train", "cat"),
        ("n", "val", "dog"),
        ("s", "Train", "Cat"),
        ("s", "test", "dog"),
    ]
    names = [pattern.format(site=s, part=p, label=c) + "/1.png" for s, p, c in places]
    dataset = load(folder(*names))
    assert len(dataset.classes) == 2
    found = sorted((site, label.lower()) for site, label in table(dataset, dataset.train))
    assert found == [("n", "cat"), ("n", "dog"), ("s", "cat")]
    assert table(dataset, dataset.test) == [("s", "dog")]


def test_one_folder_for_each_site_and_one_to_test_on(folder):
    root = folder("x/a/1.png", "y/a/1.png", "y/b/1.png", "held/b/1.png")
    dataset = load_image_folders({"x": root / "x", "y": root / "y"}, root / "held", None)
    assert table(dataset, dataset.train) == [("x", "a"), ("y", "a"), ("y", "b")]
    assert table(dataset, dataset.test) == [(None, "b")]


def test_clutter_is_passed_over_and_other_files_are_named(folder):
    clutter = dict.fromkeys(["a/._1.png", ".git/x/y/z.png", "a/Thumbs.db", "b/2.heic"], b"")
    root = folder("a/1.png", "b/1.png", **clutter)
    (root / "a" / "loop").symlink_to(root)
    dataset = load(root)
    assert len(dataset.train) == 2
    assert [note.rpartition(": ")[2] for note in dataset.notes] == ["b/2.heic."]


def test_folders_of_subjects_inside_classes_are_doubted(folder):
    assert "CLASS/SUBJECT" in load(folder("ill/p1/1.png", "well/p2/1.png")).notes[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/bad.png": b"text"}, "bad.png .it is no image"),
        ({"a/bad.png": b""}, "bad.png .it is no image"),
        ({"a/bad.jpg": picture("red", (99, 99), format="JPEG")[:-60]}, "bad.jpg .*truncated"),
        ({"loose.png": RED}, "loose.png is in no class"),
        ({"test/1.png": RED}, "1.png is in no class"),
        ({"a/more/odd.png": RED}, "odd.png lies at another depth"),
        ({"a/b/c/deep.png": RED}, "deep.png lies too deep"),
    ],
)
def test_the_file_at_fault_is_named(folder, files, message):
    with pytest.raises(InputError, match=message):
        load(folder("a/1.png", "b/1.png", **files))


def test_a_folder_of_tables_is_pointed_to_its_files(folder):
    with pytest.raises(InputError, match="such as north.csv.*own --data"):
        load(folder("north.csv"))


def test_the_limits(folder, monkeypatch):
    root = folder("a/1.png", "b/1.png")
    with pytest.raises(InputError, match="Lower --image-size"):
        load(root, size=100_000)
    monkeypatch.setattr(image_files, "MOST_PIXELS", 63)
    with pytest.raises(InputError, match="1.png has more than 63 pixels"):
        load(root)


def test_new_images_are_fitted_as_the_training_images_were(folder):
    noise = np.random.default_rng(0).integers(256, size=(150, 90, 3), dtype=np.uint8)
    root = folder("b/1.png", **{"a/1.jpg": saved(Image.fromarray(noise), "JPEG")})
    dataset = load(root, size=12)
    names, pixels = read_new_images(root, dataset.input_shape)
    assert names == ["a/1.jpg", "b/1.png"]
    assert np.array_equal(pixels, dataset.train.x)
    assert np.array_equal(read_new_images(root / "b/1.png", (3, 12, 12))[1], pixels[1:])
    with pytest.raises(InputError, match="takes rows of shape"):
        read_new_images(root, (13,))


def test_a_run_learns_from_a_folder_for_each_site(folder, run):
    files = {
        f"{site}/{colour}/{n}.png": picture(colour, (9 + n, 20))
        for site in ("st.mary", "st.paul")
        for colour in ("red", "blue")
        for n in range(5)
    }
    root = folder(**files)
    result = run(data=[root / "st.mary", root / "st.paul"], image_size=4, rounds=10, lr=0.1)
    assert [site.name for site in result.summary.sites] == ["st.mary", "st.paul"]
    assert (result.summary.test.accuracy, list(result.summary.inputs["shape"])) == (1, [3, 4, 4])


def test_options_that_cannot_apply_are_refused(folder, run):
    with pytest.raises(InputError, match="no columns. Drop --label"):
        run(data=folder("a/1.png", "b/1.png"), label="ill")
    with pytest.raises(InputError, match="--image-size is for folders"):
        run(data="digits", image_size=4)
