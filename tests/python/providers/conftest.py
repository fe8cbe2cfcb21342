import pytest

import ortolan
from provider_support import SAMPLE_LIBRARY


@pytest.fixture
def sample():
    ortolan.register_execution_provider_library("sample", SAMPLE_LIBRARY)
    yield
    ortolan.unregister_execution_provider_library("sample")


@pytest.fixture
def calls(monkeypatch, capfd):
    """Gives the calls that the sample has had since it was last asked."""
    monkeypatch.setenv("SAMPLE_PROVIDER_TRACE", "1")
    return lambda: [line[8:] for line in capfd.readouterr().err.splitlines() if line.startswith("sample: ")]
