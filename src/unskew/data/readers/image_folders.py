"""Images sorted into folders: `class/` or `site/class/`, with optional `train/` and `test/`."""

import os
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.files import existing_file
from unskew.data.dataset import Dataset
from unskew.data.readers.arrays import from_arrays
from unskew.data.readers.image_files import SUFFIXES, Picture, decode, measure

LARGEST_DEFAULT_SIDE = 64
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
LAYOUTS = "Put each image in CLASS/ or SITE/CLASS/"


@dataclass(frozen=True)
class ImageEntry:
    path: Path
    label: str
    site: str | None
    part: str


@dataclass(frozen=True)
class ImageSurvey:
    """What decides the shape to which a folder's images are brought."""

    colour: bool
    size: tuple[int, ...]  # the height and width that all share; empty if they differ
    side: int  # the median


class ImageFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        images, others = _listing(path)
        if not images:
            found = f", only files such as {others[0].name}" if others else ""
            raise InputError(
                f"The folder {path} holds no images{found}. {LAYOUTS} as JPEG, PNG, TIFF, BMP, GIF "
                "or WebP; for tables, give each file with its own --data."
            )
        self.entries = [_entry(image, path) for image in images]
        self.notes = _left_out(others, path)
        self._check_depths()
        self._settle_validation()

    def survey(self) -> ImageSurvey:
        training = [entry for entry in self.entries if entry.part == "train"] or self.entries
        shapes = measure([Picture.at(entry.path) for entry in training])
        sizes = {shape[1:] for shape in shapes}
        return ImageSurvey(
            colour=any(shape[0] == 3 for shape in shapes),
            size=sizes.pop() if len(sizes) == 1 else (),
            side=statistics.median_low(max(shape[1:]) for shape in shapes),
        )

    def pixels(self, shape: Sequence[int]) -> np.ndarray:
        """One row for each of `entries`."""
        return _pixels(self.entries, shape)

    def _check_depths(self) -> None:
        with_site = [entry for entry in self.entries if entry.site is not None]
        without = [entry for entry in self.entries if entry.site is None]
        if with_site and without:
            odd, usual = sorted((with_site, without), key=len)
            raise InputError(
                f"{odd[0].path} lies at another depth than {usual[0].path}. {LAYOUTS}, all alike."
            )

    def _settle_validation(self) -> None:
        parts = {entry.part for entry in self.entries}
        if "validation" not in parts:
            return
        part = "train" if "test" in parts else "test"
        self.entries = [
            replace(e, part=part) if e.part == "validation" else e for e in self.entries
        ]
        self.notes.append(f"The validation images of {self.path} were taken as {part} images.")


def agreed_shape(surveys: Sequence[ImageSurvey], side: int | None) -> tuple[int, ...]:
    """Small images of one size stay as they are. Others become squares."""
    channels = 3 if any(survey.colour for survey in surveys) else 1
    size, *other_sizes = {survey.size for survey in surveys}
    if side is None and size and not other_sizes and max(size) <= LARGEST_DEFAULT_SIDE:
        return channels, *size
    side = side or min(max(survey.side for survey in surveys), LARGEST_DEFAULT_SIDE)
    return channels, side, side


def load_image_folders(folders: Mapping[str, Path], test: Path | None, size: int | None) -> Dataset:
    """Among several `folders`, each is the site that its key names."""
    opened = {site: ImageFolder(path) for site, path in folders.items()}
    name = ", ".join(map(str, folders.values()))
    entries = _joined(opened)
    notes = [note for folder in opened.values() for note in folder.notes]
    if test is not None:
        if any(entry.part == "test" for entry in entries):
            raise InputError(f"{name} has its own test images. Drop them or --test.")
        separate = ImageFolder(test)
        entries += [replace(entry, part="test") for entry in separate.entries]
        notes += separate.notes
    entries = _one_spelling(entries)
    parts = {"": [e for e in entries if e.part == "train"]}
    parts["_test"] = [e for e in entries if e.part == "test"]
    if not parts[""]:
        raise InputError(f"{name} holds only test images. Add a train folder beside them.")
    notes += _doubts(parts[""], parts["_test"])
    shape = agreed_shape([folder.survey() for folder in opened.values()], size)
    arrays = {}
    for suffix, chosen in parts.items():
        if chosen:
            arrays[f"x{suffix}"] = _pixels(chosen, shape)
            arrays[f"y{suffix}"] = np.array([entry.label for entry in chosen])
            if chosen[0].site is not None and entries[0].site is not None:
                arrays[f"client{suffix}"] = np.array([entry.site for entry in chosen])
    dataset = from_arrays(arrays, name)
    return replace(dataset, description=_description(dataset), notes=tuple(notes))


def is_image_path(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in SUFFIXES


def read_new_images(path: Path, shape: Sequence[int]) -> tuple[list[str], np.ndarray]:
    """The names and pixels of one image, or of all under a folder, fitted as for training."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(
            f"The model takes rows of shape {tuple(shape)}, not grey or colour images such as "
            f"{path}. Give it data like that which it was trained on."
        )
    base = path if path.is_dir() else path.parent
    files = _listing(path)[0] if path.is_dir() else [existing_file(path, "image")]
    if not files:
        raise InputError(f"The folder {path} holds no images. Check the path.")
    names = [file.relative_to(base).as_posix() for file in files]
    return names, decode([Picture.at(file) for file in files], shape)


def _listing(root: Path) -> tuple[list[Path], list[Path]]:
    """The images and the other files, in an order that is the same on every system."""
    files = list(_walk(root, ()))
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    return images, [file for file in files if file.suffix.lower() not in SUFFIXES]


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back to a folder above
        return
    try:
        items = sorted(os.scandir(folder), key=lambda item: item.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder} ({error.strerror}). Check the path.") from None
    for item in items:
        if item.name.startswith(".") or item.name.lower() in CLUTTER:
            continue
        if item.is_dir():
            yield from _walk(folder / item.name, (*above, real))
        else:
            yield folder / item.name


def _entry(image: Path, root: Path) -> ImageEntry:
    if image.parent == root:
        raise InputError(f"{image} is in no class's folder. {LAYOUTS}.")
    *above, label = (name.strip() for name in image.parent.relative_to(root).parts)
    parts = [PARTS[name.lower()] for name in above if name.lower() in PARTS]
    sites = [name for name in above if name.lower() not in PARTS]
    if len(sites) > 1 or len(parts) > 1:
        raise InputError(f"{image} lies too deep. {LAYOUTS}, or name a folder further down.")
    if not parts and label.lower() in ("train", "test"):
        raise InputError(f"{image} is in no class's folder. Sort {image.parent} into CLASS/.")
    return ImageEntry(image, label, sites[0] if sites else None, parts[0] if parts else "train")


def _joined(folders: Mapping[str, ImageFolder]) -> list[ImageEntry]:
    entries: list[ImageEntry] = []
    for site, folder in folders.items():
        if len(folders) == 1:
            return list(folder.entries)
        if folder.entries[0].site is not None:
            raise InputError(f"{folder.path} has folders of sites. Give it as the only --data.")
        entries += [replace(entry, site=site) for entry in folder.entries]
    return entries


def _one_spelling(entries: list[ImageEntry]) -> list[ImageEntry]:
    """`Cat` at one site and `cat` at another are one class, under the commoner spelling."""
    spelling: dict[str, str] = {}
    for label, _ in Counter(entry.label for entry in entries).most_common():
        spelling.setdefault(label.casefold(), label)
    return [replace(entry, label=spelling[entry.label.casefold()]) for entry in entries]


def _pixels(entries: Iterable[ImageEntry], shape: Sequence[int]) -> np.ndarray:
    return decode([Picture.at(entry.path) for entry in entries], shape)


def _left_out(others: list[Path], root: Path) -> list[str]:
    names = listed(file.relative_to(root).as_posix() for file in others)
    return [f"These files in {root} are not read as images: {names}."] if others else []


def _doubts(train: list[ImageEntry], test: list[ImageEntry]) -> list[str]:
    notes = []
    pairs = {(entry.site, entry.label) for entry in train}
    labels = {label for _, label in pairs}
    if len({site for site, _ in pairs}) > 1 and len(pairs) == len(labels):
        notes.append(
            "No class is at two sites. The folders were read as SITE/CLASS/: if they are "
            "CLASS/SUBJECT/, move the images up a level."
        )
    if unseen := sorted({entry.label for entry in test} - labels):
        notes.append(f"These classes have test images only: {listed(unseen)}.")
    return notes


def _description(dataset: Dataset) -> str:
    channels, height, width = dataset.input_shape
    tested = f" and {len(dataset.test):,} test images" if dataset.test else ""
    sites = f" Sites: {listed(dataset.sites)}." if dataset.sites else ""
    return (
        f"{len(dataset.train):,} images{tested}, read as {width}×{height} pixels in "
        f"{'grey' if channels == 1 else 'colour'}. Classes: {listed(dataset.classes, 10)}.{sites}"
    )
