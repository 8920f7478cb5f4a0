"""nanocot: how language models reason without writing their reasoning down.

    run = nanocot.train("codi", data="matmul", k=3, out="runs/codi")    # or nanocot.load("runs/codi")
    run.ask("A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]]")

The other names here are what a training script or a data file needs. The lesson itself is in the files at the top of
the repository, which are imported as nanocot.model, nanocot.lora, nanocot.loss, nanocot.eval and so on.
"""

from nanocot.lookup import PROJECT

if str(PROJECT) not in __path__:  # in a clone those files lie beside this folder; a wheel has them inside it
    __path__.append(str(PROJECT))

from nanocot.api import TrainedRun, load, train
from nanocot.process import InputError, command, say
from nanocot.rows.batches import Batch, encode
from nanocot.rows.examples import Example
from nanocot.rows.splits import split
from nanocot.rows.task import Task
from nanocot.rows.tokenizer import Tokenizer
from nanocot.runs.build import make_tokenizer
from nanocot.runs.display import show_dropped_steps, show_example
from nanocot.runs.flags import Amount, Count, Positive, Share, bounded
from nanocot.runs.optimizer import trapezoid
from nanocot.runs.parsing import parse
from nanocot.runs.run import Run, seed_dropout
from nanocot.runs.settings import DataSettings, Settings, by_model, from_data
from nanocot.runs.show_data import show_data
from nanocot.runs.start import start

__all__ = [
    "Amount",
    "Batch",
    "Count",
    "DataSettings",
    "Example",
    "InputError",
    "Positive",
    "Run",
    "Settings",
    "Share",
    "Task",
    "Tokenizer",
    "TrainedRun",
    "bounded",
    "by_model",
    "command",
    "encode",
    "from_data",
    "load",
    "make_tokenizer",
    "parse",
    "say",
    "seed_dropout",
    "show_data",
    "show_example",
    "show_dropped_steps",
    "split",
    "start",
    "train",
    "trapezoid",
]
