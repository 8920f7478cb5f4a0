"""Each assignment: its folder scores nothing and holds no answer, a right solution scores all, and a mistake less."""

import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import CPU, QUICK, ROOT, error_of

from nanocot import lookup, lora, loss, train_coconut, train_distill, train_icot
from nanocot.assignments import blanking, checking, grade, make
from nanocot.model import BOT, Linear
from nanocot.runs.flags import Parser, add_flags
from nanocot.tools import probe

ASSIGNMENTS = make.read_assignments()
FULL_MARKS = 60

# ------------------------------------------------------------------------------------------------ solutions of students
# Each is handed the real function, and takes its place.


def scale_without_the_rank(real, self, base, rank, alpha, dropout):
    real(self, base, rank, alpha * rank, dropout)


def dropout_in_evaluation_too(real, self, x):
    return real(self.train(), x)


def forming_b_a(real, self, x):
    correction = self.scale * self.b @ self.a
    return self.base(x) + F.dropout(x, self.dropout, self.training) @ correction.T


def merging_into_the_base(real, self):
    self.base.weight = real(self).weight
    return self.base


def merging_into_a_new_layer(real, self):
    plain = Linear(self.base.in_features, self.base.out_features)
    plain.weight.data = self.base.weight + self.scale * self.b @ self.a
    plain.bias = self.base.bias
    return plain


def leaving_the_embedding_to_train(real, model, *settings):
    real(model, *settings)
    model.embedding.requires_grad_(True)


def keeping_every_chunk(real, ctx, hidden, head, targets, weights, linear):
    products = []

    def linear_that_keeps(x, weight):
        products.append(linear(x, weight))
        return products[-1]

    return real(ctx, hidden, head, targets, weights, linear_that_keeps)


def ignoring_the_upstream_gradient(real, ctx, d_loss):
    return real(ctx, torch.ones_like(d_loss))


def dropping_the_short_chunk(real, ctx, hidden, head, targets, weights, linear):
    chunk_size = max(1, loss.CHUNK // len(head))
    in_a_full_chunk = torch.arange(len(hidden)) < len(hidden) // chunk_size * chunk_size
    return real(ctx, hidden, head, targets, weights * in_a_full_chunk, linear)


def with_logsumexp(real, ctx, hidden, head, targets, weights, linear):
    total = torch.zeros(())
    d_hidden = torch.zeros_like(hidden) if ctx.needs_input_grad[0] else None
    d_head = torch.zeros_like(head) if ctx.needs_input_grad[1] else None
    for rows in torch.arange(len(hidden)).split(max(1, loss.CHUNK // len(head))):
        logits = hidden[rows] @ head.T
        one_hot = F.one_hot(targets[rows], len(head))
        losses = logits.logsumexp(-1) - (logits * one_hot).sum(-1)
        total += weights[rows] @ losses
        d_logits = weights[rows, None] * (logits.softmax(-1) - one_hot)
        if d_hidden is not None:
            d_hidden[rows] = d_logits @ head
        if d_head is not None:
            d_head += d_logits.T @ hidden[rows]
    ctx.save_for_backward(d_hidden, d_head)
    return total


def forgetting_the_warm_up(real, step, warm_up_steps, *rest):
    return real(step, 0, *rest)


def removing_one_too_many(real, batch, stage, smoothing, rng):
    if stage == train_icot.LAST_STAGE:
        return batch.without_chain()
    return real(batch, stage + 1, smoothing, rng)


def offsets_from_one(real, batch, stage, smoothing, rng):
    if smoothing:
        return removing_one_too_many(real, batch, stage, smoothing, rng)
    return real(batch, stage, smoothing, rng)


def the_other_chance(real, batch, stage, smoothing, rng):
    if smoothing:
        smoothing = -np.log(1 - np.exp(-smoothing))
    return real(batch, stage, smoothing, rng)


def offsets_by_rounding_down(real, batch, stage, smoothing, rng):
    if stage == train_icot.LAST_STAGE or not smoothing:
        return real(batch, stage, 0, rng)
    chains = [chain[stage + int(rng.exponential(1 / smoothing)) :] for chain in batch.chain]
    return replace(batch, steps=[[chain] for chain in chains])


def detached_thoughts(real, model, question, count, config):
    if config.pause:
        return real(model, question, count, config)
    state = real(model, question, 0, config)
    for _ in range(count):
        state = model.read(state.last.detach(), after=state)
    return state


def a_thought_too_few(real, model, question, count, config):
    return real(model, question, max(0, count - 1), config)


def a_pass_for_bot_alone(real, model, question, count, config):
    if config.pause or not config.published:
        return real(model, question, count, config)
    state = model.read(BOT, after=model.read(question))
    for _ in range(count):
        state = model.read(state.last, after=state)
    return state


def markers_in_both_forms(real, *arguments):
    *others, config = arguments
    return real(*others, replace(config, curriculum="published"))


def markers_in_neither_form(real, *arguments):
    *others, config = arguments
    return real(*others, replace(config, curriculum="fine"))


def no_pauses_at_inference(real, model, question, config):
    return real(model, question, replace(config, pause=False))


def a_token_too_early(real, state, batch, layer=-1):
    one_longer = [[*answer, 0] for answer in batch.answer]
    return real(state, replace(batch, answer=one_longer), layer)


def no_stop_gradient(real, student, teacher, batch, kind):
    forwards = real(student, teacher, batch, kind)
    backwards = real(teacher, student, batch, kind)
    return forwards + backwards - backwards.detach()  # the same value, but the teacher is pulled too


def a_mean_over_the_part(real, student, teacher, batch, kind):
    return real(student, teacher, replace(batch, part_of=None), kind)


def no_teacher_weight(real, model, batch, config):
    return real(model, batch, replace(config, teacher_weight=1.0))


def scoring_the_fitted_rows(real, x, y, fitted):
    return real(x[:fitted].repeat(2, 1), y[:fitted].repeat(2, 1), fitted)


def swapping_the_disturbed_thoughts(real, solver, rows):
    scores = real(solver, rows)
    if scores:
        scores["swapped"] = probe.score(solver.watched(lambda thoughts: thoughts.roll(1, 0)), rows)
    return scores


def the_mean_for_the_nearest(real, teachers, student):
    to_mean, _ = real(teachers, student)
    return to_mean, to_mean


def with_least_squares(real, x, y, fitted):
    x = (x - x[:fitted].mean(0)) / (x[:fitted].std(0) + 1e-6)
    y = y - y[:fitted].mean(0)
    width = x.shape[1]
    inputs = torch.cat([x[:fitted], torch.eye(width) * (width / 10) ** 0.5])
    outputs = F.pad(y[:fitted], (0, 0, 0, width))
    guess = x[fitted:] @ torch.linalg.lstsq(inputs, outputs).solution
    return 1 - F.mse_loss(guess, y[fitted:], reduction="none").mean(0) / y[fitted:].var(0, correction=0)


MISTAKES = [  # the assignment, the function, what takes its place, and a check that has to notice
    ("lora", lora.LoRA, "__init__", scale_without_the_rank, "scale"),
    ("lora", lora.LoRA, "forward", dropout_in_evaluation_too, "dropout"),
    ("lora", lora.LoRA, "forward", forming_b_a, "forward"),
    ("lora", lora.LoRA, "merged", merging_into_the_base, "merged"),
    ("lora", lora, "attach", leaving_the_embedding_to_train, "attach"),
    ("fused_loss", loss.FusedCrossEntropy, "forward", keeping_every_chunk, "memory"),
    ("fused_loss", loss.FusedCrossEntropy, "forward", dropping_the_short_chunk, "chunks"),
    ("fused_loss", loss.FusedCrossEntropy, "backward", ignoring_the_upstream_gradient, "chain_rule"),
    ("curriculum", train_icot, "stage_of", forgetting_the_warm_up, "after_a_warm_up"),
    ("curriculum", train_icot, "remove", removing_one_too_many, "removal"),
    ("curriculum", train_icot, "remove", offsets_from_one, "smoothing"),
    ("curriculum", train_icot, "remove", the_other_chance, "smoothing"),
    ("thoughts", train_coconut, "think", detached_thoughts, "gradient_through_thoughts"),
    ("thoughts", train_coconut, "think", a_thought_too_few, "thought_loop"),
    ("thoughts", train_coconut, "think", a_pass_for_bot_alone, "fewest_passes"),
    ("thoughts", train_coconut, "think", markers_in_both_forms, "no_thoughts"),
    ("thoughts", train_coconut, "think", markers_in_neither_form, "pauses"),
    ("thoughts", train_coconut, "loss", markers_in_both_forms, "loss_before_the_last_stage"),
    ("thoughts", train_coconut, "loss", markers_in_neither_form, "loss_in_the_last_stage"),
    ("thoughts", train_coconut, "reason", markers_in_both_forms, "inference"),
    ("thoughts", train_coconut, "reason", no_pauses_at_inference, "inference"),
    ("alignment", loss, "answer_start", a_token_too_early, "where_the_answer_starts"),
    ("alignment", loss, "alignment", no_stop_gradient, "only_the_student_moves"),
    ("alignment", loss, "alignment", a_mean_over_the_part, "micro_batches"),
    ("alignment", train_distill, "loss", no_teacher_weight, "four_terms"),
    ("collapse", probe, "r_squared", scoring_the_fitted_rows, "finds_nothing_in_noise"),
    ("collapse", probe, "interventions", swapping_the_disturbed_thoughts, "swapped_thoughts"),
    ("collapse", probe, "distances", the_mean_for_the_nearest, "distance_to_the_nearest_chain"),
]
OTHER_RIGHT_SOLUTIONS = [
    ("lora", lora.LoRA, "merged", merging_into_a_new_layer),
    ("fused_loss", loss.FusedCrossEntropy, "forward", with_logsumexp),
    ("curriculum", train_icot, "remove", offsets_by_rounding_down),
    ("collapse", probe, "r_squared", with_least_squares),
]

# ------------------------------------------------------------------------------------------ the checks, in this process

RECORDED = {}  # by assignment


def expected_of(name, monkeypatch):
    """Let the grader find that assignment's checks, as it does in a student's folder, and give what they expect."""
    monkeypatch.setitem(sys.modules, "checking", checking)
    monkeypatch.setitem(sys.modules, "checks", importlib.import_module(f"nanocot.assignments.{name}.checks"))
    if name not in RECORDED:
        RECORDED[name] = grade.record(files=[], seed=3)
    return RECORDED[name]


def put_in_place(solution, owner, function, monkeypatch):
    real = getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda *args, **kwargs: solution(real, *args, **kwargs))


def label(value):
    return getattr(value, "__name__", value)


@pytest.mark.parametrize(("name", "owner", "function", "solution", "check"), MISTAKES, ids=label)
def test_a_mistake_costs_points_and_earns_a_hint(name, owner, function, solution, check, monkeypatch):
    expected = expected_of(name, monkeypatch)
    put_in_place(solution, owner, function, monkeypatch)
    result = grade.grade(check, expected)
    assert result.score == 0
    assert "Hint: " in result.output


@pytest.mark.parametrize(("name", "owner", "function", "solution"), OTHER_RIGHT_SOLUTIONS, ids=label)
def test_a_right_solution_need_not_be_the_sources(name, owner, function, solution, monkeypatch):
    expected = expected_of(name, monkeypatch)
    put_in_place(solution, owner, function, monkeypatch)
    results = [grade.grade(check, expected) for check in expected["checks"]]
    assert [result for result in results if result.output] == []
    assert sum(result.score for result in results) == FULL_MARKS


# ------------------------------------------------------------------------------------------------- what a folder holds


def texts_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


def unsolved_texts(name, folder):
    """The student's folder, but for expected.json."""
    folder.mkdir()
    make.copy_files(ASSIGNMENTS[name], folder)
    make.remove_answers(ASSIGNMENTS[name], folder)
    return texts_in(folder)


def is_telling(line):
    """A short line or a signature may be anywhere by chance, and the handouts point to how CoT calls its two terms."""
    calls_a_term = "chain_loss(" in line or "answer_loss(" in line
    return len(line) > 30 and not line.startswith("def ") and not calls_a_term


def commands_in(text):
    """Each as the script and its flags."""
    return [shlex.split(line) for line in re.findall(r"^    python (.+)$", text, re.MULTILINE)]


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_a_folder_holds_no_answer(name, tmp_path):
    texts = unsolved_texts(name, tmp_path / "homework")
    everything = "".join(texts.values())
    for file in ASSIGNMENTS[name].blanks:
        kept = texts[file].splitlines()
        removed = [line.strip() for line in (ROOT / file).read_text("utf-8").splitlines() if line not in kept]
        telling = [line for line in removed if is_telling(line)]
        assert telling
        assert [line for line in telling if line in everything] == []

    assert (ROOT / "assignments" / name / "rubric.md").exists()
    assert not [file for file in texts if re.search(r"rubric|cot2|tests/|docs/|assignments/", file)]


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_a_handout_names_only_files_and_flags_that_the_student_has(name, tmp_path):
    texts = unsolved_texts(name, tmp_path / "homework")
    pages = texts["README.md"] + texts["primer.md"]
    assert set(re.findall(r"[\w/]+\.py\b", pages)) <= set(texts)
    for script, *flags in commands_in(pages):
        if script.startswith("train_"):
            settings = lookup.script(Path(script).stem).Config
            add_flags(Parser(None), settings).parse_args(flags)


@pytest.mark.parametrize("name", [name for name in ASSIGNMENTS if name != "lora"])  # its model is a pretrained one
def test_a_handouts_runs_are_those_that_its_rubric_measured(name):
    handout = (ROOT / "assignments" / name / "handout.md").read_text("utf-8")
    runs = [words for words in commands_in(handout) if words[0].startswith("train_")]
    assert runs
    for script, *flags in runs:
        given = add_flags(Parser(None), lookup.script(Path(script).stem).Config).parse_args(flags)
        assert given.steps in (1500, 3000)
        assert given.easing == 0
        if script != "train_cot.py":
            assert given.warm_up == 0.6
        if script == "train_coconut.py":
            assert given.curriculum == "published"
        if script == "train_icot.py":
            assert "reset" in given
        if script == "train_codi.py":
            assert given.thought_scale == 1


def test_blanking_keeps_a_signature_and_a_docstring_and_no_comment_of_the_body():
    source = (
        "class Square:\n"
        "    def area(\n        self,\n        side,\n    ):\n"
        "        # the secret\n"
        "        return side * side\n\n"
        "def double(x):\n"
        '    """Twice x."""\n'
        "    return 2 * x  # another secret\n"
    )
    blanked = blanking.without_body(blanking.without_body(source, "Square.area"), "double")
    names = {}
    exec(blanked, names)
    assert "secret" not in blanked
    assert names["double"].__doc__ == "Twice x."
    with pytest.raises(NotImplementedError, match="Square.area"):
        names["Square"]().area(side=2)


def test_a_folder_in_use_is_kept_and_one_that_is_no_assignment_is_refused():
    Path("homework").mkdir()
    Path("homework/lora.py").write_text("mine")
    assert "not empty" in error_of(make.main, "lora", "homework")
    assert Path("homework/lora.py").read_text() == "mine"
    assert "not a folder that assignments/make.py has built" in error_of(grade.main, "homework")


# ----------------------------------------------------------------------------------- as students and teachers run it


def python(*words, **options):
    finished = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout


def graded(*words, **options):
    """What a grading command writes for Gradescope."""
    results = Path("results.json").resolve()
    results.unlink(missing_ok=True)
    python(*words, "--gradescope", results, **options)
    return json.loads(results.read_text())


def solve(name, folder):
    for file in ASSIGNMENTS[name].blanks:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / file, folder / file)


@pytest.mark.slow
@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_an_assignment_from_the_blank_folder_to_its_experiment(name, small_gpt2):
    folder = Path("homework")
    make.main([name, str(folder), "--seed", "3"])
    unsolved = graded(folder / "grade.py")
    assert unsolved["score"] == 0
    assert all("is yours to write" in test["output"] for test in unsolved["tests"])  # so every file imports

    solve(name, Path("handed-in/my work"))
    solved = graded(folder / "grade.py", "--submission", "handed-in")
    assert solved["score"] == FULL_MARKS
    assert sum(test["max_score"] for test in solved["tests"]) == FULL_MARKS

    solve(name, folder)
    commands = commands_in((folder / "README.md").read_text("utf-8"))
    last_of_each_script = {script: flags for script, *flags in commands}
    shorter = {"tools/probe.py": ["--rows", "30", *CPU], "tools/benchmark.py": ["--help"]}  # its head takes 1 GB
    for script, flags in last_of_each_script.items():
        flags = [small_gpt2 if flag == "gpt2" else flag for flag in flags]
        python(script, *flags, *shorter.get(script, QUICK + CPU), cwd=folder)


@pytest.mark.slow
def test_broken_code_scores_nothing_and_is_told_where():
    python(ROOT / "assignments" / "make.py", "lora", "homework")
    Path("homework/lora.py").write_text("def broken(:")
    for test in graded("homework/grade.py")["tests"]:
        assert test["score"] == 0
        assert "SyntaxError" in test["output"]

    # Only the student's own file counts: neither their checks, nor a solution that pip installed for them.
    Path("handed-in").mkdir()
    Path("handed-in/lora.py").write_text("\nundefined")
    Path("handed-in/checks.py").write_text("")
    for test in graded("homework/grade.py", "--submission", "handed-in")["tests"]:
        assert "NameError" in test["output"]
        assert "(lora.py, line 2)" in test["output"]

    Path("handed-in/lora.py").unlink()
    solve("lora", Path("handed-in/venv/lib/site-packages/nanocot"))
    assert graded("homework/grade.py", "--submission", "handed-in")["score"] == 0


@pytest.mark.slow
def test_installed_it_builds_the_same_folder_and_runs_the_students_code(tmp_path):
    not_source = shutil.ignore_patterns(".*", "__pycache__", "tests", "docs", "build", "*.egg-info")
    source = tmp_path / "source"  # a build leaves files behind
    source.mkdir()
    for folder in ("nanocot", "tools", "assignments"):
        shutil.copytree(ROOT / folder, source / folder, ignore=not_source)
    for file in ROOT.iterdir():
        if file.is_file():
            shutil.copy(file, source)
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, source)
    shutil.rmtree(source)
    command = site / "bin" / "nanocot"
    installed = os.environ | {"PYTHONPATH": str(site)}

    folder = Path("homework")
    python(command, "assignments/make", "collapse", folder, env=installed)
    from_the_wheel = texts_in(folder)
    from_the_clone = unsolved_texts("collapse", tmp_path / "from-the-clone")
    assert from_the_wheel.pop("expected.json")
    assert "torch" in from_the_wheel.pop("requirements.txt")
    del from_the_clone["requirements.txt"]  # a wheel does not keep its comments
    assert from_the_wheel == from_the_clone

    assert graded(command, "assignments/grade", cwd=folder, env=installed)["score"] == 0
    solve("collapse", Path("handed-in"))
    solved = graded(command, "assignments/grade", folder, "--submission", "handed-in", env=installed)
    assert solved["score"] == FULL_MARKS

    with (folder / "model.py").open("a") as model:
        model.write("\nprint('this model.py is the one of the student')\n")
    for script in ("train_cot.py", "tools/probe.py"):
        assert "the one of the student" in python(script, "--help", cwd=folder, env=installed)
