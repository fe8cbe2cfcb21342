"""Pack a model's weights into the cache, so that later processes start at once and share one copy."""

import argparse
import os
import time

from ortolan import SessionOptions, _core
from ortolan._providers.choice import choose
from ortolan._sessions.loading import Request, absolute

from . import models, terminal

EXAMPLE = "model.onnx --cache-dir /var/cache/ortolan"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_argument(parser)
    parser.add_argument(
        "--cache-dir",
        metavar="FOLDER",
        help="default: $ORTOLAN_CACHE_DIR, or else a folder of this user's in which sessions look by themselves",
    )
    parser.add_argument(
        "--config",
        type=_entry,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a config entry that the sessions will have, such as ortolan.precision=bf16",
    )


def _entry(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text} is not KEY=VALUE")
    return key, value


def main(arguments: argparse.Namespace) -> terminal.Report:
    options = SessionOptions()
    for key, value in arguments.config:
        options.add_session_config_entry(key, value)
    if arguments.cache_dir is not None:
        options.add_session_config_entry("ortolan.cache_dir", absolute(arguments.cache_dir))
    request = Request(absolute(models.locate(arguments.model)), options, choose([], None), options._stop)
    file = os.fsdecode(_core.compile_model(request))
    start = time.perf_counter()
    _core.compile_model(request)
    return {
        "file": file,
        "bytes": os.path.getsize(file),
        "start_seconds": time.perf_counter() - start,
        "found_without_settings": "ortolan.cache_dir" not in options._config and not os.getenv("ORTOLAN_CACHE_DIR"),
    }


def show(report: terminal.Report) -> None:
    terminal.say(f"{terminal.size(report['bytes'])} of weights are in {report['file']}")
    print(f"A session now starts in {terminal.duration(report['start_seconds'])}.")
    if report["found_without_settings"]:
        print("This user's sessions of that model's path will find them, in any language.")
    else:
        folder = os.path.dirname(report["file"])
        terminal.say(f"Sessions find them if ORTOLAN_CACHE_DIR or the config entry ortolan.cache_dir is {folder}")
