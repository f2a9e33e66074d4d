"""Readers for the image sets that are published as image files."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unskew.data.dataset import Dataset, Rows
from unskew.data.readers.image_files import Picture, decode
from unskew.data.readers.known import archives

PACS_DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]
PACS_CLASSES = ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]
PACS_DAMAGED = "sketch/dog/n02103406_4068-1.png"
DIGITS_DG_DOMAINS = ["mnist", "svhn", "mnist_m", "syn"]


class ArchiveMember(NamedTuple):
    name: str
    label: int
    domain: int | None = None


def tinyimagenet(path: Path) -> Dataset:
    with archives.opened(path, "tiny-imagenet-200") as archive:
        classes = [wnid for wnid, *_ in archive.lines("wnids.txt")]
        train = [
            ArchiveMember(name, classes.index(name.split("/")[-3]))
            for name in archive.names("train/*/images/*.JPEG")
        ]
        test = [  # the test folder has no labels
            ArchiveMember(f"val/images/{file}", classes.index(wnid))
            for file, wnid, *_ in archive.lines("val/val_annotations.txt")
        ]
        return Dataset("", _rows(archive, train, 64), _rows(archive, test, 64), classes, [])


def pacs(path: Path) -> Dataset:
    with archives.opened(path, "pacs") as archive:

        def part(split: str) -> Rows:
            members = [
                ArchiveMember(f"images/{file}", int(label) - 1, domain)
                for domain, name in enumerate(PACS_DOMAINS)
                for file, label in archive.lines(f"splits/{name}_{split}_kfold.txt")
                if file != PACS_DAMAGED
            ]
            if any(member.label not in range(len(PACS_CLASSES)) for member in members):
                raise ValueError(f"its labels are not 1 to {len(PACS_CLASSES)}")
            return _rows(archive, members, 227)

        return Dataset("", part("train"), part("crossval"), PACS_CLASSES, PACS_DOMAINS)


def digits_dg(path: Path) -> Dataset:
    with archives.opened(path, "digits_dg") as archive:
        classes = sorted({name.split("/")[-2] for name in archive.names("train/*/*.jpg")})

        def part(split: str) -> Rows:
            members = []
            for domain, folder in enumerate(DIGITS_DG_DOMAINS):
                if not (names := archive.names(f"{folder}/{split}/*/*.jpg")):
                    raise ValueError(f"it has no images in {folder}/{split}")
                members += [
                    ArchiveMember(name, classes.index(name.split("/")[-2]), domain)
                    for name in names
                ]
            return _rows(archive, members, 32)

        return Dataset("", part("train"), part("val"), classes, DIGITS_DG_DOMAINS)


def _rows(archive: archives.Archive, members: Sequence[ArchiveMember], side: int) -> Rows:
    """Each domain is also a site."""
    if not members:
        raise ValueError("it has no images")
    names, labels, domains = zip(*members, strict=True)
    # Read in one thread, as a zip file does not take to several; decoding is the slow part.
    pictures = [_picture(f"{name} in {archive.path}", archive.read(name)) for name in names]
    domain = None if domains[0] is None else np.array(domains, np.int64)
    return Rows(decode(pictures, (3, side, side)), np.array(labels, np.int64), domain, domain)


def _picture(name: str, content: bytes) -> Picture:
    return Picture(name, lambda: io.BytesIO(content))
