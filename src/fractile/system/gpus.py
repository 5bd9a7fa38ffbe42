"""NVIDIA's GPUs, as their driver sees them. JAX knows only its own share of one. Imports no JAX."""

import os
import shutil
import subprocess

VISIBLE = "CUDA_VISIBLE_DEVICES"


def share_gpus() -> None:
    """JAX would take 75% of a GPU as it starts, and leave none for an evaluation beside the training."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def visible_gpus() -> list[str]:
    return list(filter(None, os.environ[VISIBLE].split(","))) if VISIBLE in os.environ else _asked("uuid")


def free_bytes() -> int | None:
    """On the first visible GPU, whoever holds the rest. None where the driver does not say."""
    answers = [answer for gpu in visible_gpus()[:1] for answer in _asked("memory.free", f"--id={gpu}")]
    return int(answers[0]) * 2**20 if answers and answers[0].isdigit() else None


def _asked(fact: str, *options: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader,nounits", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return [] if done.returncode else done.stdout.split()
