"""Uses the cumemshim package as a script would, and prints what it is told."""

import ctypes
import os

import cumemshim

MIB = 1 << 20


def allocate(size):
    block = ctypes.c_uint64()
    assert driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)) == 0
    return block


@cumemshim.scope("step")
def step(size):
    driver.cuMemFree_v2(allocate(size))


print(f"before_cuda={cumemshim.usage().committed}")
with cumemshim.scope("all") as everything:
    driver = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    weights = allocate(10 * MIB)
    step(30 * MIB)
    step(20 * MIB)
    with cumemshim.scope("swap\n") as swap:
        driver.cuMemFree_v2(weights)
        allocate(4 * MIB)

print(f"peak={everything.peak_in_use}\nleft={everything.net_change}\ndrop={-swap.net_change}")
print(f"in_use={cumemshim.usage().in_use}")
if os.fork() == 0:
    with cumemshim.scope("worker"):
        os._exit(0)
assert os.wait()[1] == 0
report = cumemshim.report("saved.json")
print(f"reported={report['leaks'][0]['bytes']}\n{report}")
try:
    cumemshim.usage(99)
except ValueError as error:
    print(error)
