"""What tests ask of any bundle's files."""

import sys
import zipfile
from pathlib import Path


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def local_words_in(folder, *more):
    """Each file that names where it was made, with the word. Archives are unpacked."""
    checkout = Path(__file__).resolve().parent.parent
    words = [folder.parent, checkout, sys.prefix, sys.base_prefix + "/lib/python", "site-packages"]
    words += [f"{Path.home()}/", "/tmp/tmp", f".{folder.name}.partial", *more]
    found = []
    for name, data in contents(folder).items():
        if name.endswith(".npz"):
            with zipfile.ZipFile(folder / name) as archive:
                data += b"".join(map(archive.read, archive.namelist()))
        found += [(name, str(word)) for word in words if str(word).encode() in data]
    return found
