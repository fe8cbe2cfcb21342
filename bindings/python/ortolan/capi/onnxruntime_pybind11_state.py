"""The API together with all of onnxruntime's exception classes."""

from ortolan import *  # noqa: F403
from ortolan._errors import *  # noqa: F403
from ortolan._ort_value import OrtValueVector  # noqa: F401
from ortolan._sparse import SparseCooView, SparseCsrView  # noqa: F401
