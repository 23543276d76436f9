"""Prints the path of the NVRTC in this Python's wheels, if any, for C and C++ programs to use."""

import importlib.util
from pathlib import Path


def find_nvrtc() -> Path | None:
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else None
    found = (path for folder in folders or () for path in Path(folder).glob("*/lib/libnvrtc.so.*"))
    return next(found, None)


if __name__ == "__main__":
    print(find_nvrtc() or "")
