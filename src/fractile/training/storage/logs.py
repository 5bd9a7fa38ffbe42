"""The log, as JSON lines and as TensorBoard events. Both only grow, so a checkpoint records how far they had come."""

import contextlib
import json
import os
import struct
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from fractile.errors import warn
from fractile.training.storage.checkpoint import Checkpoint, RunStatus
from fractile.training.storage.folder import RunFolder

METRICS, _EVENTS = "metrics.jsonl", "events.out.tfevents.fractile"
Row = dict[str, Any]


def latest(rows: Sequence[Row], metric: str, otherwise: float) -> float:
    return next((row[metric] for row in reversed(rows) if metric in row), otherwise)


def metric_prefix(learner: str) -> str:
    return "" if learner == "active" else f"{learner}/"


class Logs:
    """Opening them drops whatever came after the checkpoint."""

    def __init__(self, folder: RunFolder, status: RunStatus) -> None:
        self._folder = folder.path
        lengths = status.log_bytes | {METRICS: _length_up_to(folder, status.logged_step)}
        for name in (METRICS, _EVENTS):
            with (folder.path / name).open("ab") as file:
                file.truncate(min(file.tell(), lengths.get(name, 0)))
        if not (folder.path / _EVENTS).stat().st_size:
            self._append_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def append(self, row: Row, histograms: Mapping[str, np.ndarray]) -> None:
        self._append(METRICS, f"{json.dumps(row)}\n".encode())
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items() if name != "step"]
        values += [summary.histogram(name, samples, bins=30).value[0] for name, samples in histograms.items()]
        self._append_event(Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values)))

    def synced_lengths(self) -> dict[str, int]:
        lengths = {}
        for name in (METRICS, _EVENTS):
            with (self._folder / name).open("ab") as file:
                os.fsync(file.fileno())
                lengths[name] = file.tell()
        return lengths

    def _append_event(self, event: Event) -> None:
        """Framed here, because tensorboardX's own writer works in a thread and cannot append."""
        content = event.SerializeToString()
        parts = struct.pack("<Q", len(content)), content
        self._append(_EVENTS, b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))

    def _append(self, name: str, content: bytes) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(content)


def read_rows(folder: RunFolder) -> list[Row]:
    """The finished rows. A run in progress may be writing another."""
    with folder.reading(METRICS):
        return [dict(json.loads(line)) for line in _finished_lines(folder) if line.strip()]


def warn_of_lost_rows(folder: RunFolder, checkpoint: Checkpoint) -> None:
    """Notes the loss in the checkpoint's status too, so that a run which goes on still knows of it."""
    status, reached = checkpoint.status, 0
    shared_alone = not any(folder.path.glob("checkpoints/*/learner-*"))  # A policy needs no log.
    for line in _finished_lines(folder):
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            reached = max(reached, json.loads(line)["step"])
    if max([reached, *(last for _, last in status.lost_rows)]) < status.logged_step and not shared_alone:
        status.lost_rows.append([reached, status.logged_step])
    for first, last in status.lost_rows:
        warn(
            f"{folder.path / METRICS} is damaged: its rows after step {first:,} and up to step {last:,} are missing. "
            "The checkpoint is not affected."
        )


def _length_up_to(folder: RunFolder, step: int) -> int:
    """By the rows themselves, since an editor or git may have changed the file's line ends."""
    length, reached = 0, 0
    with folder.reading(METRICS):
        for line in _finished_lines(folder):
            if reached >= step or (line.strip() and (reached := json.loads(line)["step"]) > step):
                break
            length += len(line) + 1
    return length


def _finished_lines(folder: RunFolder) -> list[bytes]:
    path = folder.path / METRICS
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []
