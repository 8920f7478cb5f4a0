"""Take a student's work out of what they handed in: the assignment's own files, and nothing else."""

import shutil
from pathlib import Path

from . import EXPECTED


def copy_folder(folder: Path, copy: Path, submission: Path) -> None:
    """Without the expected values, runs, hidden files and caches, and without the submission if that lies inside."""
    unwanted = [folder / EXPECTED, folder / "runs", submission]
    hidden = shutil.ignore_patterns(".*", "__pycache__")

    def left_out(parent: str, names: list[str]) -> set[str]:
        return hidden(parent, names) | {name for name in names if Path(parent, name) in unwanted}

    shutil.copytree(folder, copy, ignore=left_out, dirs_exist_ok=True)
    copy.chmod(0o755)  # in a sandbox, another user reads it


def take_files(files: list[str], submission: Path, copy: Path) -> list[str]:
    """Put the student's version of each file into the copy. Gives the names of those that are missing."""
    missing = []
    for file in files:
        name = Path(file).name
        found = handed_in(name, submission)
        if found:
            shutil.copyfile(found, copy / file)
        else:
            missing.append(name)
    return missing


def handed_in(name: str, submission: Path) -> Path | None:
    """The file of that name nearest the top."""
    own = [path for path in submission.rglob(name) if is_own_work(path, submission)]
    return min(own, key=lambda path: (len(path.parts), path), default=None)


def is_own_work(path: Path, submission: Path) -> bool:
    """Neither what pip put in the student's environment, nor a link to one of the teacher's files."""
    installed = "site-packages" in path.relative_to(submission).parts
    return path.is_file() and path.resolve().is_relative_to(submission) and not installed
