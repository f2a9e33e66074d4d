import hashlib
from dataclasses import replace

import pytest

from unskew.data.readers.downloads import OFFLINE
from unskew.data.readers.known.catalogue import KNOWN


@pytest.fixture
def republish(publisher, monkeypatch):
    """Move a known set to loopback, with these bytes for its files."""
    folder, base = publisher

    def republish(name, *contents):
        files = []
        for file, content in zip(KNOWN[name].files, contents, strict=True):
            (folder / file.name).write_bytes(content)
            checksums = (hashlib.md5(content).hexdigest(),) if file.checksums else ()
            files.append(replace(file, url=base + file.name, checksums=checksums, mirrors=()))
        monkeypatch.setitem(KNOWN, name, replace(KNOWN[name], files=tuple(files), elsewhere=()))
        monkeypatch.delenv(OFFLINE, raising=False)
        return KNOWN[name]

    return republish
