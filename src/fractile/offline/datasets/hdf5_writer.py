"""Minari's HDF5 file, with a group of arrays for each episode, written for all the episodes at once.

h5py writes one group at a time, so a table of short episodes would take minutes. Here the groups' headers
are rows of one array, and point into flat data. The layout is version 0 of the HDF5 File Format Specification, whose
names the comments use.
"""

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped, UInt8

Records = UInt8[np.ndarray, "#record byte"]
Part = bytes | int | np.ndarray  # Numbers are 64-bit: one for all records, or one for each.
_NOWHERE, _SUPERBLOCK, _NAME_BYTES, _CHUNK = b"\xff" * 8, 96, 24, 20_000


class Field(NamedTuple):
    """Every episode's rows of one array, one episode after another."""

    data: Shaped[np.ndarray, "row *shape"]
    lengths: Int[np.ndarray, " episode"]


def write_episode_groups(path: Path, fields: Mapping[str, Field], steps: Int[np.ndarray, " episode"]) -> None:
    with path.open("wb") as file:

        def written(content: bytes | np.ndarray) -> int:
            address = file.tell()
            file.write(content if isinstance(content, bytes) else np.ascontiguousarray(content).view(np.uint8).data)
            return address

        written(bytes(_SUPERBLOCK))
        places = {
            name: written(data) + (np.cumsum(own) - own) * data[:1].nbytes for name, (data, own) in fields.items()
        }
        groups = np.empty(len(steps), np.int64)
        for first in range(0, len(steps), _CHUNK):
            part, links = slice(first, first + _CHUNK), []
            for name, (data, lengths) in fields.items():
                headers = _dataset(data, lengths[part], places[name][part])
                links.append(_message(6, bytes([1, 0, len(name)]), name.encode(), _each(written(headers), headers)))
            headers = _header(_message(2, bytes(2), _NOWHERE * 2), _message(10, bytes(2)), _steps(steps[part]), *links)
            groups[part] = _each(written(headers), headers)

        # The root group: a local heap of names, and one B-tree node over symbol table nodes that are sorted by name.
        names = np.char.add(b"episode_", np.arange(len(steps)).astype("S")).astype(f"S{_NAME_BYTES}")
        order, half = np.argsort(names), max(16, math.ceil(math.sqrt(len(steps)) / 2))
        offsets, text = 8 + _NAME_BYTES * order, written(bytes(8) + names.tobytes())
        heap = written(_records(b"HEAP", bytes(4), 8 + names.nbytes, 1, text))
        entries, children = _records(offsets, groups[order], bytes(24)), []
        for first in range(0, len(steps), 2 * half):
            own = entries[first : first + 2 * half]
            node = struct.pack("<4sBBH", b"SNOD", 1, 0, len(own)) + own.tobytes().ljust(80 * half, b"\0")
            children += [written(node), offsets[first + len(own) - 1]]
        keys = np.array([0, *children], "<i8").tobytes().ljust(8 + 32 * half, b"\0")
        tree = written(struct.pack("<4sBBH", b"TREE", 0, 0, len(children) // 2) + _NOWHERE * 2 + keys)
        root, end = written(_header(_message(17, tree, heap))), file.tell()
        file.seek(0)
        sizes = struct.pack("<5xBBxHH4x", 8, 8, half, half)
        written(_records(b"\x89HDF\r\n\x1a\n", sizes, 0, _NOWHERE, end, _NOWHERE, 0, root, bytes(24)))


def _dataset(data: np.ndarray, lengths: np.ndarray, addresses: np.ndarray) -> Records:
    """A dataspace, a datatype, a fill value (allocated late, and undefined) and a contiguous layout."""
    space = _message(1, bytes([1, data.ndim, 0, 0, 0, 0, 0, 0]), lengths, *data.shape[1:])
    layout = _message(8, bytes([3, 1]), addresses, lengths * data[:1].nbytes)
    return _header(space, _message(3, _type(data.dtype)), _message(5, bytes([2, 2, 2, 0])), layout)


def _steps(steps: np.ndarray) -> Records:
    """The attribute total_steps."""
    parts = b"total_steps\0", _type(np.dtype("<i8")), bytes([1, 0, 0, 0, 0, 0, 0, 0])
    return _message(
        12, struct.pack("<BxHHH", 1, *map(len, parts)), *(own + bytes(-len(own) % 8) for own in parts), steps
    )


def _type(dtype: np.dtype) -> bytes:
    from h5py import h5t

    return bytes(h5t.py_create(dtype, logical=True).encode()[2:])


def _header(*messages: Records) -> Records:
    return _records(struct.pack("<BxHII4x", 1, len(messages), 1, sum(own.shape[1] for own in messages)), *messages)


def _message(kind: int, *parts: Part) -> Records:
    size = (body := _records(*parts)).shape[1]
    return _records(struct.pack("<HH4x", kind, size + -size % 8), body, bytes(-size % 8))


def _each(first: int, records: Records) -> Int[np.ndarray, " record"]:
    return first + records.shape[1] * np.arange(len(records))


def _records(*parts: Part) -> Records:
    def as_bytes(part: Part) -> Records:
        if isinstance(part, bytes):
            return np.frombuffer(part, np.uint8)[None]
        return part if np.ndim(part) == 2 else np.asarray(part, "<i8").reshape(-1, 1).view(np.uint8)  # type: ignore[return-value]

    columns = [as_bytes(part) for part in parts]
    return np.hstack([np.broadcast_to(own, (max(map(len, columns)), own.shape[1])) for own in columns])
