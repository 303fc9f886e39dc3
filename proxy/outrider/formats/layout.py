"""What a Parquet footer says, in compact arrays. The serving process imports this, so no pyarrow here."""

from __future__ import annotations

from array import array
from dataclasses import dataclass

MAGIC = b"PAR1"
ENCRYPTED_MAGIC = b"PARE"
TRAILER_BYTES = 8
# How much of a file's end is enough to tell its format and its footer's length.
ENDING_BYTES = TRAILER_BYTES


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Schema:
    """A file's leaf columns, in file order. Equal schemas are one object, so compare by identity.

    `paths` are dotted names, for people. `keys` are unique and match columns across files: `#7` for a
    leaf with field id 7, which survives a rename, and otherwise the path.
    """

    paths: tuple[str, ...]
    keys: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """Where each column chunk lies, as [start, end), always between the leading magic and the footer.

    `starts` and `ends` are indexed by `row_group * len(schema.paths) + column`. `ordered` says that the
    chunks ascend in that order without overlap, so they can be bisected. An empty chunk lies at the end
    of the one before it. `nbytes` is the memory to charge for keeping this layout.
    """

    schema: Schema
    row_groups: int
    starts: array[int]
    ends: array[int]
    group_starts: array[int]
    group_ends: array[int]
    rows: array[int]
    ordered: bool
    footer_start: int
    nbytes: int


def footer_length(ending: bytes) -> int | None:
    """The length of the footer with its trailer, from a file's last bytes; None if it is not Parquet."""
    if len(ending) < TRAILER_BYTES or ending[-4:] not in (MAGIC, ENCRYPTED_MAGIC):
        return None
    return int.from_bytes(ending[-TRAILER_BYTES:-4], "little") + TRAILER_BYTES
