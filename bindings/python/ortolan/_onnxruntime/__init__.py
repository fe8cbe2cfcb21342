"""What `import onnxruntime` gives once Ortolan has taken its place."""

import importlib

from ortolan import *  # noqa: F403
from ortolan._replace import API_VERSION

__version__ = version = API_VERSION
package_name = "onnxruntime"
cuda_version = ""
capi = importlib.import_module("onnxruntime.capi")


def get_version_string() -> str:  # type: ignore[no-redef]
    return API_VERSION
