"""Read and edit REFER folders, and look inside workspaces."""

import json
import pickle
from contextlib import contextmanager
from pathlib import Path

from vlg.pipeline.workspace import Workspace


def read_refer(folder):
    return pickle.loads((folder / "refs(unc).p").read_bytes()), json.loads((folder / "instances.json").read_bytes())


@contextmanager
def editing(folder):
    refs, instances = read_refer(folder)
    yield refs, instances
    (folder / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=2))
    (folder / "instances.json").write_text(json.dumps(instances))


def only_set(workdir, kind):
    [found] = Workspace(workdir).sets(kind)
    return found


def contents(workdir):
    """A checksum for every array of every shard, after checking that the stored arrays have them."""
    workspace = Workspace(workdir)
    sets = [workspace.corpus(), *(found for kind in ("regions", "vectors", "edges") for found in workspace.sets(kind))]
    assert all(shard.is_readable() for found in sets for shard in found.shards)
    return {found.folder: [shard.checksums for shard in found.shards] for found in sets}


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
