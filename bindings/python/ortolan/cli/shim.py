"""Install or remove a tiny distribution named onnxruntime, which leads to Ortolan and satisfies pip."""

import argparse
import base64
import hashlib
import shutil
import sys
import sysconfig
from importlib.metadata import PathDistribution
from pathlib import Path

from ortolan import Fail
from ortolan._replace import DISTRIBUTION_VERSION, METADATA_FILES

EXAMPLE = "install --yes"
PACKAGE = "onnxruntime"
DIST_INFO = f"onnxruntime-{DISTRIBUTION_VERSION}.dist-info"
BACKUP = ".replaced-by-ortolan"
MODULE = '''"""Ortolan in the place of onnxruntime. `ortolan shim remove` undoes this."""

from ortolan._replace import take_over_from_shim

take_over_from_shim()
'''


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["install", "remove"])
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask first")


def main(arguments: argparse.Namespace) -> None:
    site = Path(sysconfig.get_path("platlib"))
    if arguments.action == "install":
        install(site, ask=not arguments.yes)
    else:
        remove(site)


def install(site: Path, *, ask: bool) -> None:
    if _holds_shim_module(site) and (site / DIST_INFO).exists():
        print(f"The shim is already installed in {site}.")
        return
    _require_not_hidden(site)
    replaced = _real_entries(site)
    print(f"This installs onnxruntime {DISTRIBUTION_VERSION}, which leads to Ortolan, in {site}.")
    if replaced:
        print(f"It replaces {', '.join(entry.name for entry in replaced)}. `ortolan shim remove` brings them back.")
    if replaced and (site / BACKUP).exists():
        print(f"It deletes the older copy in {site / BACKUP}.")
    if ask and not _confirmed():
        raise Fail("nothing was changed")

    if replaced:
        shutil.rmtree(site / BACKUP, ignore_errors=True)
        (site / BACKUP).mkdir()
    try:
        for entry in replaced:
            entry.rename(site / BACKUP / entry.name)
        _write_shim(site)
    except BaseException:
        _delete_shim(site)
        _restore(site)
        raise
    print("Installed.")


def remove(site: Path) -> None:
    print("Removed the shim." if _delete_shim(site) else f"The shim is not installed in {site}.")
    if not (site / BACKUP).exists():
        return
    if _real_entries(site):
        print(f"Another onnxruntime has been installed since, so the one that it replaced stays in {site / BACKUP}.")
    else:
        print(f"Restored {', '.join(_restore(site))}.")


def _confirmed() -> bool:
    try:
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        raise Fail("there is nobody to ask: pass --yes") from None


def _require_not_hidden(site: Path) -> None:
    for folder in map(Path, sys.path):
        if folder.resolve() == site.resolve():
            return
        if (folder / PACKAGE / "__init__.py").exists():
            raise Fail(f"{folder / PACKAGE} comes first on Python's path and would hide the shim")


def _holds_shim_module(site: Path) -> bool:
    module = site / PACKAGE / "__init__.py"
    return module.exists() and b"take_over_from_shim" in module.read_bytes()


def _real_entries(site: Path) -> list[Path]:
    """The package's folder, and the metadata of each distribution that owns it, such as onnxruntime-gpu."""
    entries = [site / PACKAGE] if (site / PACKAGE).exists() and not _holds_shim_module(site) else []
    for info in sorted(site.glob("onnxruntime*.dist-info")):
        record = PathDistribution(info).read_text("RECORD") or ""
        owns_package = info.name.startswith("onnxruntime-") or f"\n{PACKAGE}/__init__.py," in f"\n{record}"
        if owns_package and info.name != DIST_INFO:
            entries.append(info)
    return entries


def _write_shim(site: Path) -> None:
    files = {f"{PACKAGE}/__init__.py": MODULE} | {f"{DIST_INFO}/{name}": text for name, text in METADATA_FILES.items()}
    files[f"{DIST_INFO}/WHEEL"] = "Wheel-Version: 1.0\nGenerator: ortolan\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = "".join(f"{path},sha256={_digest(text)},{len(text)}\n" for path, text in files.items())
    files[f"{DIST_INFO}/RECORD"] = f"{record}{DIST_INFO}/RECORD,,\n"
    for path, text in files.items():
        (site / path).parent.mkdir(exist_ok=True)
        (site / path).write_bytes(text.encode())


def _digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def _delete_shim(site: Path) -> bool:
    """Spares a real package that has been installed over it."""
    folders = [site / PACKAGE] if _holds_shim_module(site) else []
    folders += [site / DIST_INFO] if (site / DIST_INFO).exists() else []
    for folder in folders:
        shutil.rmtree(folder)
    return bool(folders)


def _restore(site: Path) -> list[str]:
    if not (site / BACKUP).exists():
        return []
    names = sorted(entry.name for entry in (site / BACKUP).iterdir())
    for name in names:
        (site / BACKUP / name).rename(site / name)
    (site / BACKUP).rmdir()
    return names
