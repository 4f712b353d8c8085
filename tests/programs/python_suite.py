"""Tests for the pytest plugin to pass or fail, as their names say."""

import ctypes
import unittest

import pytest

MIB = 1 << 20
driver = ctypes.CDLL("libcuda.so.1")


class Buffer:
    def __init__(self, size):
        context, self.block = ctypes.c_void_p(), ctypes.c_uint64()
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        driver.cuCtxSetCurrent(context)
        assert driver.cuMemAlloc_v2(ctypes.byref(self.block), ctypes.c_size_t(size)) == 0

    def __del__(self):
        driver.cuMemFree_v2(self.block)


kept = []


@pytest.fixture(scope="session")
def model():
    return Buffer(500 * MIB)


@pytest.mark.gpu_memory(limit=64.0 * MIB)
def test_passes_within_its_limit():
    Buffer(64 * MIB)


@pytest.mark.gpu_memory(limit="64MiB")
def test_fails_over_its_limit():
    Buffer(65 * MIB)


def test_passes_beside_a_fixture(model):
    Buffer(MIB)


def test_passes_with_a_cycle():
    buffer = Buffer(2 * MIB)
    buffer.itself = buffer


def test_fails_by_itself():
    buffer = Buffer(50 * MIB)
    assert buffer is None


def test_fails_on_a_leak():
    kept.append(Buffer(3 * MIB))


@pytest.mark.gpu_memory(leaks=False)
def test_passes_with_leave_to_leak():
    kept.append(Buffer(4 * MIB))


@pytest.mark.gpu_memory(limit="lots")
def test_fails_on_a_bad_mark():
    pass


@pytest.fixture
def layer():
    return Buffer(MIB)


def test_passes_adding_to_its_fixture(layer):
    layer.gradient = Buffer(5 * MIB)


def test_errs_on_a_leak_beside_its_fixture(layer):
    kept.append(Buffer(6 * MIB))


@pytest.fixture(scope="session")
def table():
    return Buffer(7 * MIB)


def test_passes_asking_late_for_a_fixture(request):
    request.getfixturevalue("table")


class TestCase(unittest.TestCase):
    def setUp(self):
        self.buffer = Buffer(8 * MIB)

    def test_passes_holding_memory_in_self(self):
        assert self.buffer.block
