"""The `tffair` script. It runs our package `launch` even where another, such as ROS 2's, hides it."""

import importlib
import sys
import types
from pathlib import Path


def main() -> int:
    # A package that was installed into the same folder may have replaced our __init__.py, so it is not run.
    ours = sys.modules["launch"] = types.ModuleType("launch")
    ours.__path__ = [str(Path(__file__).parents[1] / "launch")]
    return importlib.import_module("launch.__main__").main()


if __name__ == "__main__":
    sys.exit(main())
