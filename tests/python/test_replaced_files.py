"""Wherever Ortolan writes over a user's file, only its contents change."""

import os
import stat
import struct
from pathlib import Path

import onnx
import pytest

import ortolan
from cli_support import BRIEFLY, network, text_of
from ortolan import quantization


def optimise(path, data_file=""):
    options = ortolan.SessionOptions(optimized_model_filepath=path)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", data_file)
    ortolan.InferenceSession("model.onnx", options)


WRITERS = {
    "optimized_model_filepath": optimise,
    "quantize_dynamic": lambda path: quantization.quantize_dynamic("model.onnx", path),
    "run": lambda path: text_of("run", "model.onnx", "--output", path),
    "ops": lambda path: text_of("ops", "model.onnx", "--output", path),
    "profile": lambda path: text_of("profile", "model.onnx", *BRIEFLY, "--html", path),
}
# One for the core's way of writing, and one for Python's.
each_way = pytest.mark.parametrize(
    "write", [WRITERS["optimized_model_filepath"], WRITERS["ops"]], ids=["core", "python"]
)


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "model.onnx")
    Path("old").touch()
    previous = os.umask(0o022)
    yield Path("old")
    os.umask(previous)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_private_file_stays_private(old, write):
    old.chmod(0o600)
    write(old)
    assert (mode_of(old), old.stat().st_size > 0, sorted(os.listdir())) == (0o600, True, ["model.onnx", "old"])


@each_way
def test_the_umask_is_only_for_new_files(old, write):
    old.chmod(0o666)
    write(old)
    write(longest := "n" * 255)
    assert (mode_of(old), mode_of(longest)) == (0o666, 0o644)


@each_way
def test_a_link_is_followed(old, write):
    Path("link").symlink_to(old)
    old.chmod(0o640)
    write("link")
    assert (Path("link").is_symlink(), mode_of(old), old.stat().st_size > 0) == (True, 0o640, True)


@each_way
@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")
def test_the_owner_stays(old, write):
    os.chown(old, 1234, 5678)
    write(old)
    assert (old.stat().st_uid, old.stat().st_gid) == (1234, 5678)


@each_way
def test_an_access_control_list_stays(old, write):
    """User 1234 may read, and the group may not, though the mode alone would say that it may."""
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(old, "system.posix_acl_access", access)
    except OSError:
        pytest.skip("this file system has no such lists")
    write(old)
    assert os.getxattr(old, "system.posix_acl_access") == access


@pytest.mark.parametrize(
    "write",
    [
        lambda path: optimise(path, f"{path}.data"),
        lambda path: quantization.quantize_dynamic("model.onnx", path, use_external_data_format=True),
    ],
)
def test_weights_that_leave_a_private_model_stay_private(old, write):
    old.chmod(0o600)
    write(old)
    assert mode_of("old.data") == 0o600
    os.chmod("old.data", 0o640)
    write(old)
    assert mode_of("old.data") == 0o640


def test_quantising_spares_the_data_of_the_original(old):
    onnx.save(network(), "model.onnx", save_as_external_data=True, location="new.data")
    before = Path("new.data").read_bytes()
    with pytest.raises(ortolan.InvalidArgument, match="would overwrite the source"):
        quantization.quantize_dynamic("model.onnx", "new", use_external_data_format=True)
    assert (Path("new.data").read_bytes(), Path("new").exists()) == (before, False)
