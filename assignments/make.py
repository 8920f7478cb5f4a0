"""Build a student's folder: the real source with an assignment's functions blanked, its handout and its grader.

python assignments/make.py lora runs/hw-lora
python assignments/make.py lora runs/autograder --seed 7    # other inputs, for grading what students hand in
"""

import ast
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nanocot.process import InputError, command, say
from nanocot.runs.settings import COUNT, Parser

HERE = Path(__file__).resolve().parent
ROOT, ASSIGNMENTS = HERE.parent, tomllib.loads((HERE / "assignments.toml").read_text(encoding="utf-8"))
ALWAYS = ["requirements.txt", "LICENSE", "tools/__init__.py", "tools/show_data.py", "tools/bertscore.py"]


def blank(source: str, names: list[str]) -> str:
    """Of each named function or Class.method, only the signature and the docstring stay."""
    lines, tree = source.split("\n"), ast.parse(source)
    scopes = [("", tree.body)] + [(f"{node.name}.", node.body) for node in tree.body if isinstance(node, ast.ClassDef)]
    functions = {prefix + f.name: f for prefix, body in scopes for f in body if isinstance(f, ast.FunctionDef)}
    for name in sorted(names, key=lambda name: -functions[name].lineno):  # from the end, so that line numbers hold
        function = functions[name]
        kept = function.body[0] if ast.get_docstring(function) else function.returns or function.args.args[-1]
        indent = " " * function.body[0].col_offset
        lines[kept.end_lineno : function.end_lineno] = [
            f'{indent}raise NotImplementedError("{name} is yours to write")'
        ]
    return "\n".join(lines)


def build(name: str, folder: Path, seed: int) -> None:
    """Other scripts, the docs and the tests stay behind, since they would give the answers away."""
    blanks, also = ASSIGNMENTS[name]["blanks"], ASSIGNMENTS[name]["also"]
    shared = [path.name for path in ROOT.glob("*.py") if not path.name.startswith("train_")]
    (folder / "tools").mkdir()
    for file in *shared, *ALWAYS, *also, *blanks:
        shutil.copy(ROOT / file, folder / file)
    for path in HERE / "grade.py", HERE / "checking.py", HERE / "primer.md", HERE / name / "checks.py":
        shutil.copy(path, folder)
    shutil.copy(HERE / name / "handout.md", folder / "README.md")
    for file in ASSIGNMENTS[name].get("telling", []):
        source = (folder / file).read_text(encoding="utf-8")
        (folder / file).write_text(re.sub(r'\n.*?"""', '"""', source, count=1, flags=re.S), encoding="utf-8")
    # The checks hold no second solution: what they expect is what the real source gives, recorded here.
    record = f"import grade; grade.record({[*blanks]!r}, {seed})"
    subprocess.run([sys.executable, "-B", "-c", record], cwd=folder, check=True)
    for file, names in blanks.items():
        (folder / file).write_text(blank((folder / file).read_text(encoding="utf-8"), names), encoding="utf-8")


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("name", choices=ASSIGNMENTS)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--seed", type=COUNT, default=0, help="of the checks' inputs (0)")
    args = parser.parse_args(argv)
    if args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty")
    with tempfile.TemporaryDirectory() as folder:  # so that a build that is cut short leaves no solution behind
        build(args.name, Path(folder), args.seed)
        args.out.mkdir(parents=True, exist_ok=True)
        for path in Path(folder).iterdir():
            shutil.move(path, args.out)
    say(f"{args.out} is ready to hand out. It starts at README.md, and `python grade.py` grades it.")


if __name__ == "__main__":
    main()
