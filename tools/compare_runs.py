"""What compare.py reads of one folder: its settings, its results and each row's score. It needs no script or model."""

import hashlib
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from nanocot import InputError, Settings
from nanocot.runs.folder import has_checkpoint, is_finished, read_config
from nanocot.runs.settings import MAY_CHANGE
from nanocot.scores import metrics
from nanocot.storage import read_json, read_lines

METRICS = {"accuracy": "Accuracy", "rouge1": "ROUGE-1"}
BOOKKEEPING = MAY_CHANGE | {"epochs", "model_revision", "warm_up_must_converge"}  # epochs are stored as steps too
PLACES = {"data": "data_sha256", "model": "model_sha256", "init_from": "init_from_sha256"}  # and what lies there

Row = tuple[str, ...]  # a question and its references


@dataclass
class Scored:
    folder: Path
    script: str  # empty for a folder that eval.py wrote, which has no settings either
    settings: dict[str, str]
    results: dict
    metric: str
    rows: tuple[Row, ...]  # sorted, so that their order in a file does not matter
    scores: np.ndarray  # of those rows, from 0 to 1

    @property
    def place(self) -> Path:
        """The folder's whole path. A link keeps the name that it was given."""
        return Path(os.path.abspath(self.folder))

    @property
    def seed(self) -> str | None:
        return self.settings.get("seed")

    @property
    def score(self) -> float:
        return 100 * self.scores.mean()


def read(folder: Path) -> Scored:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    is_from_eval = is_finished(folder) and not has_checkpoint(folder) and not (folder / "config.json").exists()
    config = None if is_from_eval else read_config(folder)
    if not is_finished(folder):
        raise InputError(f"{folder} is not finished. Let it finish, with --resume if it has stopped, or leave it out")

    results, metric = read_results(folder / "results.json")
    rows, predictions = read_predictions(folder / "predictions.jsonl", results["n"])
    answers = [row[1:] for row in rows]
    scores = metrics.scores_by_row(predictions, answers, summaries=metric == "rouge1")
    script = config["script"] if config else ""
    settings = settings_of(config) if config else {}
    return Scored(folder, script, settings, results, metric, rows, np.array(scores))


def read_results(path: Path) -> tuple[dict, str]:
    """With the name of its metric."""
    results = read_json(path)
    metric = "rouge1" if "rouge1" in results else "accuracy"
    baseline = results.get("baseline")
    numbers = {
        "n": results.get("n"),
        metric: results.get(metric),
        "baseline": baseline.get(metric) if isinstance(baseline, dict) else None,
    }
    numbers |= {name: results[name] for name in ("passes", "train_seconds", "trained_on") if name in results}
    for name, number in numbers.items():
        if not isinstance(number, int | float) or not math.isfinite(number):
            raise InputError(f"{path} is damaged: its {name} is missing, or is no number")
    return results, metric


def read_predictions(path: Path, count: int) -> tuple[tuple[Row, ...], list[str]]:
    """The rows in sorted order, and the prediction for each."""
    if not path.exists():
        raise InputError(f"{path} is missing. eval.py RUN --out DIR scores a run again")
    records = read_lines(path)
    if not records or len(records) != count:
        raise InputError(f"{path} is damaged: it has {len(records):,} rows, and results.json counts {count:,}")
    for number, record in enumerate(records, 1):
        if not is_whole(record):
            raise InputError(f"{path} is damaged: row {number:,} lacks its question, answer or prediction")
    records.sort(key=row_of)
    return tuple(map(row_of, records)), [record["prediction"] for record in records]


def is_whole(record: dict) -> bool:
    texts = [record.get(name) for name in ("question", "answer", "prediction")]
    other_answers = record.get("other_answers", [])
    return isinstance(other_answers, list) and all(isinstance(text, str) for text in texts + other_answers)


def row_of(record: dict) -> Row:
    return record["question"], record["answer"], *record.get("other_answers", [])


def settings_of(config: dict) -> dict[str, str]:
    """Each of PLACES gets a hash of what it names, by which two runs can be told to share it wherever it lay."""
    settings = own_settings_of(config)
    source = config["settings"].get("init_from")
    settings["init_from_sha256"] = hash_of_source(Path(str(source))) if source else "None"
    return settings


def own_settings_of(config: dict) -> dict[str, str]:
    """As text. A shared setting that is newer than the run has its default, as it does when the run is loaded."""
    values = asdict(Settings()) | config["settings"]
    data_name = None if Path(str(values["data"])).is_absolute() else values["data"]
    values["data_sha256"] = short_hash([data_name, config["data_sha256"], config.get("further_sha256")])
    values["words"] = values["words"] and short_hash(values["words"])  # too long to show
    values["model_sha256"] = short_hash(values["model_sha256"] or values["model"])
    return {name: as_text(value) for name, value in values.items() if name not in BOOKKEEPING}


def hash_of_source(folder: Path) -> str:
    """Of how the run that --init-from names was made, so that each seed may start from a seed of its own."""
    try:
        config = read_config(folder)
    except (InputError, OSError):
        return "unknown"
    return short_hash([config["script"], recipe_of(own_settings_of(config))])


def recipe_of(settings: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """What the seeds of one experiment share. The precision may have been chosen by each one's device."""
    left_out = {"seed", "precision", *PLACES}
    return tuple((name, value) for name, value in sorted(settings.items()) if name not in left_out)


def as_text(value: object) -> str:
    """A default of 32 and a flag's 32.0 are the same."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]
