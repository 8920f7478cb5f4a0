"""nanocot installed, away from the checkout. It borrows this environment's packages, and downloads none of them."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import CPU, QUICK, ROOT, SMALL, STORED, predictions_of, results_of, settings_of

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "venv", "*.egg-info")
FLAGS = [*QUICK, *SMALL, *CPU]

OWN_DATA = """
from nanocot import Example, Task, show_data

def load(config):
    rows = [Example(f"{i}+1", [["so"]], str(i + 1)) for i in range(20)]
    return Task(rows[:14], rows[14:17], rows[17:], defaults={"model": "tiny"})

if __name__ == "__main__":
    show_data("mine")
"""


def output_of(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def copy_source(target):
    def left_out(folder, names):
        own_runs = {"runs"} if Path(folder) == ROOT else set()
        return NOT_SOURCE(folder, names) | own_runs

    shutil.copytree(ROOT, target, ignore=left_out)
    shutil.copy(ROOT / ".gitignore", target)


def wheel_of(source, folder):
    output_of(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder / "dist", source)
    return next((folder / "dist").glob("*.whl"))


def wheel_by_way_of_an_sdist(source, folder):
    build = "import sys; from setuptools import build_meta; build_meta.build_sdist(sys.argv[1])"
    output_of(sys.executable, "-c", build, folder / "dist", cwd=source)
    shutil.rmtree(source)
    return wheel_of(next((folder / "dist").glob("*.tar.gz")), folder)


def git_url(source, folder):
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    output_of(*git, "init", "--template=")
    output_of(*git, "add", ".")
    output_of(*git, "commit", "--no-gpg-sign", "-m", "All of it")
    return f"git+{source.as_uri()}"


ROUTES = {"wheel": wheel_of, "sdist": wheel_by_way_of_an_sdist, "git": git_url}


@dataclass
class Installed:
    site: Path

    @property
    def environment(self):
        return os.environ | {"PYTHONPATH": str(self.site)}

    @property
    def command(self):
        return shutil.which("nanocot", path=self.site / "bin")

    def python(self, *words):
        return output_of(sys.executable, *words, env=self.environment)

    def nanocot(self, *words):
        return output_of(self.command, *words, env=self.environment)

    def refusal(self, *words):
        done = subprocess.run([self.command, *words], capture_output=True, text=True, env=self.environment)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        return done.stderr

    def files(self):
        package = self.site / "nanocot"
        paths = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(package).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """The same source, installed by each route. The source is then deleted."""
    snapshot = tmp_path_factory.mktemp("snapshot") / "source"
    copy_source(snapshot)
    found = {}
    for route, prepare in ROUTES.items():
        folder = tmp_path_factory.mktemp(route)
        source = shutil.copytree(snapshot, folder / "source")
        output_of(*PIP, "install", *OFFLINE, "--target", folder / "site", prepare(source, folder))
        shutil.rmtree(source, ignore_errors=True)
        found[route] = Installed(folder / "site")
    shutil.rmtree(snapshot)
    return found


@pytest.fixture(params=["sdist", "git"])
def installed(request, installs):
    return installs[request.param]


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_installs_the_same_files_under_one_name(installs, route):
    site = installs[route].site
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"nanocot", "bin"}
    assert [path.stem for path in (site / "bin").iterdir()] == ["nanocot"]
    files = installs[route].files()
    assert files == installs["wheel"].files()
    assert files.keys() >= {path.name for path in ROOT.glob("*.py")}
    assert not any(name.startswith("tests/") for name in files)
    assert "tools/notebook.py" not in files  # its page is not installed


def test_the_command_trains_and_scores_and_python_loads_the_run(installed):
    for name in "model", "loss", "eval":
        Path(f"{name}.py").write_text("raise SystemExit('the user has a file of this name too')")
    installed.nanocot("train_codi", "--data", "matmul", "--k", 3, *FLAGS)
    folder = "runs/codi-matmul-1"
    assert results_of(folder)["n"] == 8
    assert "accuracy" in installed.nanocot("eval", folder, "--out", "again", *CPU)
    assert predictions_of("again") == predictions_of(folder)
    installed.nanocot("probe", folder, "--rows", 8)
    assert Path(folder, "probes", "probes.json").exists()

    record = predictions_of(folder)[0]
    program = f"""
import json, sys
path_before = list(sys.path)
import nanocot.model
output = nanocot.load({folder!r}, "cpu").output({record["question"]!r})
added = [entry for entry in sys.path if entry not in path_before and "nanocot" in entry]
print(json.dumps([nanocot.model.__file__, output, added]))
"""
    model_file, output, added_to_path = json.loads(installed.python("-c", program).splitlines()[-1])
    assert Path(model_file) == installed.site / "nanocot" / "model.py"
    first_matrix = record["output"].partition(" ")[0]  # a question on its own is decoded further than a test row
    assert output.startswith(first_matrix)
    assert added_to_path == []


def test_a_users_own_script_and_data_work_by_python_and_by_the_command(installed):
    shutil.copy(installed.site / "nanocot" / "train_coconut.py", "train_mine.py")
    Path("data_mine.py").write_text(OWN_DATA)
    installed.python("train_mine.py", "--data", "mine", *FLAGS, "--out", "by-python")
    installed.nanocot("train_mine", "--data", "mine", *FLAGS, "--out", "by-command")
    installed.nanocot("eval", "by-python", "--out", "again", *CPU)

    assert json.loads(Path("by-command/config.json").read_text())["script"] == "train_mine"
    assert settings_of("by-command")["data"] == "mine"
    assert [record["question"] for record in predictions_of("by-python")] == ["17+1", "18+1", "19+1"]
    assert predictions_of("by-command") == predictions_of("by-python")
    assert predictions_of("again") == predictions_of("by-python")


def test_the_command_lists_what_it_runs_and_runs_nothing_else(installs):
    installed = installs["wheel"]
    Path("data_mine.py").write_text(OWN_DATA)
    assert set(installed.nanocot().split()) >= {"train_soft", "data_matmul", "eval", "ask", "probe", "data_mine"}
    assert "14 train" in installed.nanocot("data_mine")
    assert "14 train" in installed.python("data_mine.py")
    assert "is not one of" in installed.refusal("model")


def test_a_run_folders_script_is_never_taken_as_a_path(installs):
    folder = shutil.copytree(STORED / "format-1" / "cot", Path("run"))
    (folder / "train_x.py").write_text("open('ran', 'w').close()")
    config = json.loads((folder / "config.json").read_text())
    config["script"] = str(folder.resolve() / "train_x")
    (folder / "config.json").write_text(json.dumps(config))
    assert "not one of the training scripts" in installs["wheel"].refusal("eval", "run")
    assert not Path("ran").exists()
