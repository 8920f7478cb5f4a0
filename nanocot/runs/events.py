"""--tensorboard: the numbers of log.jsonl once more, as TensorBoard's events in the run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from nanocot.process import InputError
from nanocot.runs.log import Log


def refuse_without_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise InputError("--tensorboard needs that package: pip install tensorboard")


@contextmanager
def copying(log: Log) -> Iterator[None]:
    """Write the events of the log's lines so far, and of each new one while the block lasts.

    Older events are removed first: they may lack steps of the log, or have some that came after the last checkpoint.
    """
    from torch.utils.tensorboard import SummaryWriter

    folder = log.path.parent / "tensorboard"
    for old_file in folder.glob("events.out.tfevents.*"):
        old_file.unlink()

    with SummaryWriter(str(folder), purge_step=0) as writer:  # a TensorBoard that is watching forgets them too

        def copy(line: dict) -> None:
            numbers = numbers_by_tag(line)
            del numbers["step"]
            for tag, number in numbers.items():
                writer.add_scalar(tag, number, line["step"])

        for line in log.lines():
            copy(line)
        log.copy = copy
        try:
            yield
        finally:
            log.copy = None


def numbers_by_tag(values: dict, prefix: str = "") -> dict[str, float]:
    """{"loss": {"answer": 2.0}} gives {"loss/answer": 2.0}."""
    numbers: dict[str, float] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            numbers |= numbers_by_tag(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            numbers[f"{prefix}{name}"] = value
    return numbers
