"""A mailbox: a folder for each site, which holds nothing but sealed files."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from unskew.certificates.bundle import Bundle
from unskew.core.errors import InputError, printable
from unskew.core.files import PARTIAL_SUFFIX, write_atomic
from unskew.core.version import VERSION
from unskew.transport.mailbox.sealed import Address, SealedFile, Unsound, read_sealed, seal

SUFFIX = ".unskew"
READABLE_BY_ALL = 0o644  # the other party has another account, and the content is encrypted
# What file managers, editors and unfinished downloads leave in a folder, in lower case.
CLUTTER_STARTS = ".", "~$", "__macosx", "@eadir"
CLUTTER_ENDS = (
    "thumbs.db",
    "desktop.ini",
    "zone.identifier",
    "icon\r",
    ".crdownload",
    ".part",
    ".tmp",
)


class MailboxError(InputError):
    """The mailbox, or a file in it, needs a person's attention. The study itself is intact."""


@dataclass(frozen=True)
class Fault:
    """A file that cannot be used. `problem` follows its name in a sentence."""

    path: Path
    problem: str

    def __str__(self) -> str:
        return f"{shown(self.path)} {self.problem}."


class Mailbox:
    """One party's view of the folder `root`, which the other parties may share or have copies of."""

    def __init__(self, root: Path, bundle: Bundle) -> None:
        self.root, self._bundle = root, bundle

    def path_of(self, address: Address) -> Path:
        """Name a file for the people who carry it. No reader relies on the name."""
        name = f"study-{address.study[:6]}-{address.site}-{address.exchange:02}-{address.kind}"
        return self.root / address.site / f"{name}{SUFFIX}"

    def make_folder(self, site: str) -> None:
        """Make a site's folder. Whoever may write in the mailbox may write in that too."""
        if not (folder := self.root / site).is_dir():
            folder.mkdir(parents=True)
            with suppress(OSError):  # on a disk that keeps no permissions
                folder.chmod(stat.S_IMODE(self.root.stat().st_mode))

    def write(self, content: bytes, address: Address, reader: ec.EllipticCurvePublicKey) -> Path:
        path = self.path_of(address)
        try:
            self.make_folder(address.site)
            write_atomic(path, seal(content, address, self._bundle, reader), READABLE_BY_ALL)
        except OSError as error:
            raise MailboxError(
                f"Could not write {path}: {error.strerror}. Free some space or get the right to "
                "write in that folder, then run the same command again."
            ) from None
        return path

    def holds(self, address: Address, reader: ec.EllipticCurvePublicKey) -> bool:
        """Tell whether the file that `write` would make is there, whole and up to date."""
        try:
            file = read_sealed(self.path_of(address), self._bundle.authority)
            file.encrypted()
        except (OSError, Unsound):
            return False
        is_current = file.certificate == self._bundle.certificate and file.version == VERSION
        return file.address == address and is_current and file.is_for(reader)

    def scan(self, folder: Path) -> Iterator[SealedFile | Fault]:
        """Verify the header of each file in a folder, whatever its name."""
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if path.suffix == PARTIAL_SUFFIX:  # its writer is at work, or was killed
                continue
            found = self._read(path)
            if isinstance(found, SealedFile) or not (found is None or _is_clutter(path)):
                yield found

    def remove(self, file: SealedFile) -> None:
        """Delete a file that has served its purpose, if it is whole and this account may."""
        with suppress(OSError, Unsound):
            file.encrypted()
            file.path.unlink()

    def withdraw(self, address: Address) -> None:
        """Delete the file that `write` made for an address, if it is still there."""
        with suppress(OSError, Unsound):
            file = read_sealed(self.path_of(address), self._bundle.authority)
            if file.address == address:
                self.remove(file)

    def _read(self, path: Path) -> SealedFile | Fault | None:
        if path.is_dir():
            return Fault(path, "is a folder, and only the files directly beside it are read")
        try:
            return read_sealed(path, self._bundle.authority) if path.is_file() else None
        except Unsound as problem:
            return Fault(path, str(problem))
        except FileNotFoundError:  # the other party has just taken it
            return None
        except OSError as error:
            return Fault(path, f"cannot be read ({error.strerror})")


def described(address: Address) -> str:
    """Say what a file is, as in "is the answer of b to exchange 2"."""
    site, number = address.site, address.exchange
    return {
        "request": f"is the request of exchange {number} for {site}",
        "answer": f"is the answer of {site} to exchange {number}",
        "failure": f"says why {site} could not answer exchange {number}",
        "closing": f"is the closing notice for {site}",
        "journal": "belongs to the coordinator's --out folder",
    }[address.kind]


def shown(path: Path | str) -> str:
    """Make a file's name, which anyone may have chosen, safe for a terminal."""
    return printable(str(path), 1000)


def _is_clutter(path: Path) -> bool:
    name = path.name.lower()
    return name.startswith(CLUTTER_STARTS) or name.endswith(CLUTTER_ENDS)
