"""Small files in the forms that publishers use."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image


def idx(array):
    array = np.asarray(array, np.uint8)
    header = struct.pack(f">{1 + array.ndim}i", 2048 + array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes())


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    """A member given as text is a link to that path."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def picture(colour, size=(8, 8), mode="RGB", format="PNG"):
    Image.new(mode, size, colour).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


class _Python2(pickle._Pickler):
    def save_string(self, value):
        raw = value.encode("latin-1") if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)

    dispatch = {**pickle._Pickler.dispatch, bytes: save_string, str: save_string}


def python2_pickle(value):
    """Text and bytes are one type there, and NumPy has its old module names."""
    _Python2(buffer := io.BytesIO(), 2).dump(value)
    return buffer.getvalue().replace(b"numpy._core", b"numpy.core")
