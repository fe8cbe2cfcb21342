"""The installed onnxruntime, for comparison only."""

import importlib.util
from contextlib import suppress
from importlib import metadata

from ortolan import Fail
from ortolan._replace import DISTRIBUTION_VERSION

NAME = "onnxruntime"


def require() -> None:
    with suppress(metadata.PackageNotFoundError):
        if metadata.version(NAME) == DISTRIBUTION_VERSION:
            raise Fail("Ortolan has taken the place of onnxruntime here, so there is nothing to compare it with")
    if importlib.util.find_spec(NAME) is None:
        raise Fail("onnxruntime is not installed: `pip install onnxruntime` fetches it")
