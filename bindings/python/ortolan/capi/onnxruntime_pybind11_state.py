"""The API together with all of onnxruntime's exception classes."""

from ortolan import *  # noqa: F403
from ortolan._errors import *  # noqa: F403
from ortolan._values.ort_value import OrtValueVector  # noqa: F401
from ortolan._values.sparse import SparseCooView, SparseCsrView  # noqa: F401
