"""The model that a command is given: a file, or hf://OWNER/REPO/PATH."""

import argparse
import importlib
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ortolan import Fail, InvalidArgument, NoSuchFile
from ortolan._files import data_locations

_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<path>.*[^/])")


def add_argument(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    """Adds `model`, whose text or texts are for `locate`."""
    parser.add_argument("model", nargs=nargs, metavar="MODEL", help="an .onnx or .ort file, or hf://OWNER/REPO/PATH")


def locate(model: str) -> Path:
    """Where it is on this machine, after downloading it and its external data if need be."""
    if not model.startswith("hf://"):
        return Path(model)
    if not (address := _ADDRESS.fullmatch(model)) or ".." in address["path"].split("/"):
        raise InvalidArgument(
            f"{model} is not hf://OWNER/REPO/PATH, as in hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
        )
    require("huggingface_hub", "onnx")
    path = _download(address["repo"], address["revision"], address["path"])
    # The cache's folder is named after the commit, so the data is the model's own even if the branch has just moved.
    commit = path.parents[posixpath.normpath(address["path"]).count("/")].name
    for location in data_locations(read_proto(path)):
        # The loader refuses any other, and says why.
        if not posixpath.isabs(location) and not posixpath.normpath(location).startswith(".."):
            _download(address["repo"], commit, posixpath.join(posixpath.dirname(address["path"]), location))
    return path


def require(*packages: str, extra: str = "cli") -> None:
    for package in packages:
        try:
            importlib.import_module(package)
        except ImportError:
            raise Fail(f"this needs the package {package}: install it, or Ortolan with its extra [{extra}]") from None


def require_spared(output: Path, sources: Iterable[str | Path]) -> None:
    if output.exists() and any(map(output.samefile, sources)):
        raise InvalidArgument(f"the output {output} would overwrite the model or an input")


def read_proto(path: Path) -> Any:
    """Without its external data. What is no model gives an empty one, and is left for the loader to explain."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return onnx.ModelProto()


def _download(repo: str, revision: str | None, path: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, posixpath.normpath(path), revision=revision))
    except errors.RepositoryNotFoundError:
        raise NoSuchFile(f"Hugging Face has no repository {repo}, or it needs `hf auth login`") from None
    except errors.RevisionNotFoundError:
        raise NoSuchFile(f"the repository {repo} has no revision {revision}") from None
    except Exception as error:  # The client's errors, and those of its HTTP library, have no common base.
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            raise NoSuchFile(f"the repository {repo} has no file {path}") from None
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Fail(f"cannot download {path} from {repo}: {reason}") from None
