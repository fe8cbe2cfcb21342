"""ATen's operators as ONNX, a file for each family. Each file registers its own."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
