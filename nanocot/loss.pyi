# For type checkers and editors: in a clone, nanocot.loss is the loss.py at the top.
from loss import *  # noqa: F403
