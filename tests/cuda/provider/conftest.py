import ctypes

import pytest

import ortolan
from cuda_support import CUDA, LIBRARY


@pytest.fixture(scope="session", autouse=True)
def provider():
    ortolan.register_execution_provider_library("cuda", LIBRARY)
    assert CUDA in ortolan.get_available_providers(), ortolan._core.why_unavailable(CUDA)


class Emulation:
    def __init__(self, library):
        self._library = library
        library.EmulationCount.restype = ctypes.c_longlong

    def count(self, what):
        return self._library.EmulationCount(what.encode())

    def sabotage(self, call, spared=0):
        self._library.EmulationSabotage(call.encode(), ctypes.c_longlong(spared))


@pytest.fixture
def emulation():
    library = ctypes.CDLL(LIBRARY)
    if not hasattr(library, "EmulationCount"):
        pytest.skip("a real GPU cannot be watched or made to fail")
    yield Emulation(library)
    Emulation(library).sabotage("")
