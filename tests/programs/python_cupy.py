"""Uses the stand-ins for CuPy and PyTorch together."""

import ctypes
import threading
import time

import cupy

MIB = 1 << 20


def checkpoint(name):
    ctypes.CDLL(None).cumemshim_write_report(f"{name}.json".encode())


def keep_frames(pool, frames):
    for _ in range(40):
        frames.append(pool.malloc(4 * MIB))
        pool.malloc(MIB)
        time.sleep(0.012)


def main():
    pool = cupy.Pool()
    kept = [pool.malloc(MIB), cupy.Pool(managed=True).malloc(32 * MIB)]
    kept[0].mem.free()
    from torch import Tensor

    Tensor(10 * MIB)
    weights = Tensor(6 * MIB)
    thread = threading.Thread(target=keep_frames, args=(pool, kept))
    thread.start()
    thread.join()
    kept.append(pool.malloc(MIB))
    checkpoint("both")
    pool.free_all_blocks()
    checkpoint("dropped")
    del weights


main()
