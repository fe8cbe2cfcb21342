"""TvmExecutionProvider. Only this module can be imported without apache-tvm and onnx."""

from collections.abc import Mapping
from functools import cache

from ..choice import BUNDLED, Bundled
from ..python import ExecutionProvider


@cache
def why_unavailable() -> str | None:
    try:
        import tvm
    except ImportError as error:
        return f"install ortolan[tvm] ({error})"
    except Exception as error:
        return f"apache-tvm does not load: {error}"
    try:
        from . import provider  # noqa: F401
    except ImportError as error:
        return f"install ortolan[tvm] ({error})"
    return None if tvm.runtime.enabled("llvm") else "this apache-tvm was built without LLVM: install ortolan[tvm]"


def _make(options: Mapping[str, str]) -> ExecutionProvider:
    from .provider import TvmProvider

    return TvmProvider(options)


BUNDLED["TvmExecutionProvider"] = Bundled(why_unavailable, _make)
