# For type checkers and editors: in a clone, nanocot.tools is the tools/ at the top. Each tool that is imported is here.
from tools import probe as probe
from tools import probe_report as probe_report
from tools import probe_rows as probe_rows
from tools import probe_selectors as probe_selectors
from tools import probe_states as probe_states
