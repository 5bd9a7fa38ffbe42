"""NVIDIA's GPUs, as their driver sees them. JAX knows only its own share of one. Imports no JAX."""

import ctypes
import os
import shutil
import subprocess
import sys

VISIBLE = "CUDA_VISIBLE_DEVICES"


def share_gpus() -> None:
    """JAX would take 75% of a GPU as it starts, and leave none for an evaluation beside the training."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def limit_share(share: float) -> None:
    """Unless the site has set one, by either name. JAX refuses to start with both."""
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", f"{share:.3f}")


def visible_gpus() -> list[str]:
    return list(filter(None, os.environ[VISIBLE].split(","))) if VISIBLE in os.environ else _asked("uuid")


def free_bytes(gpu: str) -> int | None:
    """Whoever holds the rest. None where the driver does not say."""
    answers = _asked("memory.free", f"--id={gpu}") if gpu else []
    return int(answers[0]) * 2**20 if answers and answers[0].isdigit() else None


def bus_id(ordinal: int) -> str:
    """Of a GPU that CUDA has started, or else empty. CUDA numbers the fastest first, and nvidia-smi goes by the bus."""
    device, found = ctypes.c_int(), ctypes.create_string_buffer(32)
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return ""
    failed = driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetPCIBusId(found, len(found), device)
    return "" if failed else found.value.decode()


def _asked(fact: str, *options: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader,nounits", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return [] if done.returncode else done.stdout.split()
