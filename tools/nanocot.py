"""Lets a file of this folder `import nanocot` in a clone, with nothing installed.

Python looks for modules beside the file that it runs, and so finds this one. It puts the real package in its own place.
"""

import importlib.util
import sys
from pathlib import Path

package = Path(__file__).resolve().parents[1] / "nanocot" / "__init__.py"
spec = importlib.util.spec_from_file_location("nanocot", package)
assert spec and spec.loader
sys.modules["nanocot"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["nanocot"])
