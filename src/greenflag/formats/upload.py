"""Puts a finished dataset on an object store, which cannot rename.

Data files go first, under names of their own. The small files that announce the dataset go last, so a
reader finds a whole dataset or none.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from greenflag.errors import DataError
from greenflag.formats import locations
from greenflag.formats.saved import INFO, STATE, dataset_files
from greenflag.progress import progress
from greenflag.storage.store import Store, open_store

_UPLOADED_SHARD = re.compile(r"([^/]+/)?data-[0-9a-f]{8}-\d+-of-\d+\.arrow")
_CHUNK_BYTES = 8 << 20


def occupants(folder: str) -> list[str]:
    """The folder's files, less shards that nothing may name yet: a writer's that is busy or was killed."""
    return [name for name in locations.list_files(folder) if not _UPLOADED_SHARD.fullmatch(name)]


def upload(staging: Path, folder: str, *, overwrite: bool) -> bool:
    """False if another writer came first. Unless it succeeds, the folder is put back as it was."""
    store = open_store(folder)
    new = dataset_files(locations.list_files(str(staging)))
    shards = [name for name in new if name.endswith(".arrow")]
    notes = {name: (staging / name).read_bytes() for name in reversed(new) if name not in shards}
    present = locations.list_files(folder) if overwrite else []
    old = list(dict.fromkeys([*dataset_files(present), *filter(_UPLOADED_SHARD.fullmatch, present)]))
    old_notes = {name: store.read(name) for name in old if not name.endswith(".arrow")}
    announcing = won = False
    try:
        _upload_shards(store, staging, shards)
        announcing = True
        for name in old_notes:
            store.delete([name])
        won = all(store.put_if_absent(name, note) or store.read(name) == note for name, note in notes.items())
    finally:
        if not won:
            with suppress(DataError):
                if announcing:
                    _withdraw(store, notes, old_notes)
                store.delete(shards)
    if won:
        with suppress(DataError):  # the new dataset is whole, whatever becomes of the old shards
            store.delete([name for name in old if name not in old_notes])
    return won


def _upload_shards(store: Store, staging: Path, shards: list[str]) -> None:
    total = sum((staging / name).stat().st_size for name in shards)
    with progress(f"Uploading to {store.url}", total, "bytes") as advance:
        for name in shards:
            with (staging / name).open("rb") as source, store.create(name) as target:
                while chunk := source.read(_CHUNK_BYTES):
                    target.write(chunk)
                    advance(len(chunk))


def _withdraw(store: Store, notes: dict[str, bytes], old_notes: dict[str, bytes]) -> None:
    """Take back this writer's files. Only a state.json is sure to be its own, by the fingerprint in it."""
    ours = [name for name in reversed(notes) if store.stat(name) and store.read(name) == notes[name]]
    states = [name for name in notes if name.endswith(STATE)]
    if any(name not in ours and store.stat(name) for name in states):
        ours = [name for name in ours if name in states]
        ours += [name.removesuffix(STATE) + INFO for name in ours]
    for name in ours:
        store.delete([name])
    for name in reversed(old_notes):
        store.put_if_absent(name, old_notes[name])
