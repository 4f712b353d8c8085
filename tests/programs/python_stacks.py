"""Allocates from many kinds of Python stack, each time with a size of its own, and prints the
interpreter's own account of that stack. Usage: python_stacks.py frames|shutdown"""

import asyncio
import atexit
import ctypes
import json
import sys
import threading
import time

driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert driver.cuInit(0) == 0
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
size = 0


def allocate(size):
    block = ctypes.c_uint64()
    driver.cuCtxSetCurrent(context)
    return driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)), block


def leak(*_):
    global size
    size += 1
    allocate(size)
    frames, frame = [], sys._getframe(1)
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        file = code.co_filename.encode(errors="surrogateescape").decode(errors="replace")
        frames.append([name, file, frame.f_lineno])
        frame = frame.f_back
    print(json.dumps({"bytes": size, "frames": frames}))
    return 0


class Model:
    def forward(self):
        leak()

    def __del__(self):
        leak()


def generate():
    yield leak()
    yield leak()


def delegate():
    yield from generate()


async def wait():
    await asyncio.sleep(0)
    leak()


def recurse(depth):
    return recurse(depth - 1) if depth else leak()


def compare(one, other):
    return leak()


def sort_in_c():
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, callback)


def frames():
    Model().forward()
    list(delegate())
    asyncio.run(wait())
    recurse(200)
    sort_in_c()
    thread = threading.Thread(target=lambda: [leak() for _ in range(1)])
    thread.start()
    thread.join()
    for file in ("/é/café.py", "/模型/訓練.py", "/🙂/a\nb.py", "/raw\udcff.py"):
        exec(compile("def größe_函数():\n    leak()\ngröße_函数()", file, "exec"), {"leak": leak})
    # As a notebook's cells, these are of one shape and come to lie at one address.
    for cell in range(20):
        exec(
            compile("x = 1" + "\n" * (cell + 1) + "leak()" + "\nx = 1" * 30, "<cell>", "exec"),
            {"leak": leak},
        )
    for cell in range(20):
        exec(compile("leak()", f"/tmp/ipykernel_1/{1000 + cell}.py", "exec"), {"leak": leak})


def churn(depth):
    while depth == 0:
        driver.cuMemFree_v2(allocate(512)[1])
    churn(depth - 1)


def shutdown():
    atexit.register(leak)
    allocate(512)
    for _ in range(4):
        threading.Thread(target=churn, args=(800,), daemon=True).start()
    time.sleep(0.05)


globals()[sys.argv[1]]()
