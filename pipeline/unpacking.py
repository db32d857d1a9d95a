"""A dataset that comes as a zip file is unpacked into the workspace."""

import shutil
import zipfile
from pathlib import Path

from .digests import DIGEST_LENGTH, FileDigests
from .errors import UserError, blame
from .files import atomically, partial_of, remove, remove_partials
from .progress import log
from .workspace import Workspace

UNPACKED = "unpacked"


def is_zip(data: str | Path) -> bool:
    return Path(data).suffix.lower() == ".zip" and Path(data).expanduser().is_file()


def unpack(workspace: Workspace, archive: Path, digests: FileDigests) -> Path:
    """The dataset's folder. The caller holds the workspace's lock."""
    root = workspace.root / UNPACKED / digests.of_file(archive)
    remove_partials(root.parent)
    if not any(root.glob("*/*")):
        log.info("Unpacking %s into the workspace.", archive)
        with blame(f"Cannot unpack {archive}"), zipfile.ZipFile(archive) as file, atomically(root) as partial:
            members = [member for member in file.infolist() if not member.filename.startswith("__MACOSX/")]
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(root.parent).free:
                raise UserError(f"{archive} unpacks to {size / 1e9:,.1f} GB, and {workspace.root} has less room.")
            (partial / archive.stem).mkdir(parents=True)
            file.extractall(partial / archive.stem, members)  # it makes no links, and no path leaves the folder
    [folder] = root.glob("*/")
    inside = [path for path in folder.iterdir() if not path.name.startswith(".")]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def remove_older(workspace: Workspace, folder: Path) -> None:
    for root in list((workspace.root / UNPACKED).glob("[0-9a-f]" * DIGEST_LENGTH)):
        if not folder.is_relative_to(root):
            remove(root.rename(partial_of(root)))  # so that a half-removed one is never taken for whole
