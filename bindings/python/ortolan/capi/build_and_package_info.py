"""The release of onnxruntime whose API this is."""

from ortolan._replace import API_VERSION

package_name = "onnxruntime"
__version__ = API_VERSION
