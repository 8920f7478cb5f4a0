# For type checkers and editors: in a clone, nanocot.model is the model.py at the top.
from model import *  # noqa: F403
