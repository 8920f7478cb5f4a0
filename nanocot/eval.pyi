# For type checkers and editors: in a clone, nanocot.eval is the eval.py at the top.
from eval import *  # noqa: F403
