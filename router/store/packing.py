"""A router folder's current version as bytes, for a pickle that has to work on another machine."""

import io
import tarfile
import tempfile

from triage_router.store.folder import RouterFolder


def pack(folder: RouterFolder) -> bytes:
    packed = io.BytesIO()
    with (
        tempfile.TemporaryDirectory(prefix="triage-") as scratch,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        archive.add(folder.copy_to(scratch).path, ".")
    return packed.getvalue()


def unpack(packed: bytes, path: str) -> RouterFolder:
    # Whoever loads a pickle has trusted it already.
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(path)
    return RouterFolder.open(path)
