"""Give each check all of its points or none, and tell the student why."""

import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from . import EXPECTED
from .comparing import difference
from .submission import copy_folder, take_files
from .watching import MOST_PRINTED, Limits, Observation, observations


@dataclass
class Result:
    """Of one check, with Gradescope's names."""

    name: str
    score: int
    max_score: int
    output: str  # what is wrong, and what the student's code printed
    visibility: str = "visible"


def grade_folder(folder: Path, submission: Path | None, limits: Limits, gradescope: Path | None) -> None:
    """The folder's own code, or else the submission's in a copy of the folder."""
    expected = json.loads((folder / EXPECTED).read_bytes())
    remarks = []
    if submission:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            copy = Path(scratch)
            copy_folder(folder, copy, submission)
            for name in take_files(expected["files"], submission, copy):
                remarks.append(f"{submission} has no {name}.")
                print(remarks[-1])
            results = run_checks(copy, expected, limits, secret=True)
    else:
        results = run_checks(folder, expected, limits, secret=False)

    score = sum(result.score for result in results)
    most = sum(result.max_score for result in results)
    advice = ". Start with the first failure: it may cause others" if score < most else ""
    print(f"{score:>3} / {most:<3} for the code{advice}")
    if gradescope:
        tests = [asdict(result) for result in results]
        report = {"score": score, "output": "\n".join(remarks), "visibility": "visible", "tests": tests}
        gradescope.parent.mkdir(parents=True, exist_ok=True)
        gradescope.write_text(json.dumps(report, indent=2))


def run_checks(folder: Path, expected: dict, limits: Limits, secret: bool) -> list[Result]:
    """Each result is printed as it comes."""
    names = list(expected["checks"])
    observed = observations(folder, names, expected["seed"], expected["files"], limits)
    results = []
    for name, observation in zip(names, observed, strict=True):
        result = judge(name, expected["checks"][name], observation, secret)
        print(f"{result.score:>3} / {result.max_score:<3} {result.name}", flush=True)
        for line in result.output.splitlines():
            print(f"\t  {line}", flush=True)
        results.append(result)
    return results


def judge(name: str, part: dict, observation: Observation, secret: bool) -> Result:
    """`part` is the check's entry in expected.json. If that is `secret`, the output quotes none of its values."""
    fault = observation.fault or mismatch(observation, part, secret)
    score = 0 if fault else part["points"]
    output = fit_to_show(fault)
    if observation.printed.strip():
        output += f"\nYour code printed:\n{fit_to_show(observation.printed)}"
    return Result(name.replace("_", " "), score, part["points"], output.strip())


def mismatch(observation: Observation, part: dict, secret: bool) -> str:
    """Where the result is wrong, with the hint that fits that place best. Nothing, if it is right."""
    found = difference(observation.result, part["result"], part["tolerance"])
    if not found:
        return ""
    place = "".join(f"{key}: " for key in found.keys)
    verdict = "which is wrong" if secret else f"expected {found.wanted}"
    hints_for_the_place = [part["hints"][key] for key in found.keys if key in part["hints"]]
    hint = hints_for_the_place[-1] if hints_for_the_place else part["hint"]
    return f"{place}got {found.got}, {verdict}\nHint: {hint}"


def fit_to_show(text: str) -> str:
    """Cut short, and with no character that would upset a terminal."""
    kept = text[:MOST_PRINTED]
    shown = "".join(character if character.isprintable() or character in "\n\t" else "?" for character in kept)
    ending = "\n(the rest is left out)" if len(text) > MOST_PRINTED else ""
    return shown.strip("\n") + ending
