"""Time each stage beside a plain baseline. `python -m benchmarks --help` lists the parts."""

import importlib.util
import sys
import types
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

sys.path.append(str(ROOT / "tests"))  # the plain versions are kept with the tests
if importlib.util.find_spec("vlg") is None:  # a bare checkout, as on a borrowed GPU machine
    sys.modules["vlg"] = types.ModuleType("vlg")
    sys.modules["vlg"].__path__ = [str(ROOT)]
