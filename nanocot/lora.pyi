# For type checkers and editors: in a clone, nanocot.lora is the lora.py at the top.
from lora import *  # noqa: F403
