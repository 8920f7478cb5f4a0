"""Which field of a file is the question, which the answer and which the chain: the usual names, or `--fields`."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from nanocot.process import InputError
from nanocot.rows.records import Record

ROLES = ("question", "answer", "dialogue", "summary", "chain", "unused")
EXAMPLE_FLAG = "--fields question=context+question,answer=label,chain=why"

# The usual names, the preferred ones first.
QUESTIONS = "question problem stem squestion input prompt query instruction".split()
CONTEXTS = "instruction context body passage paragraph story article premise premises dialogue input".split()
OPTION_LISTS = ["options", "choices"]
ANSWERS = "final_answer answer answers final_ans answerkey correct_answer lsolutions".split()
LIKELY_ANSWERS = "correct target label output".split()  # each counts only where it is the only one
DIALOGUES = "dialogue dialog conversation document article".split()
SUMMARIES = ["summary", "summaries", "highlights"]
CHAINS = "chains steps cot chain chain_of_thought reasoning rationale explanation solution".split()
WRITTEN = ["other_answers", "unused"]  # by files.write
LETTERS = list("abcde")

OPTION_COLUMN = re.compile(r"(?:option|choice)_?([a-j]|\d)|([a-e])")
NUMBERED_SUMMARY = re.compile(r"summary_?\d+")
IDENTIFIER = re.compile(r"(?:.*[^a-z])?(?:id|qid|uid|uuid|idx|index|iindex|fname)")

Named = dict[str, list[str]]  # what `--fields` says: the fields of each role


@dataclass(frozen=True)
class Fields:
    summaries: bool
    question: list[str]  # joined in this order
    answers: list[str]  # the first that is filled is the answer, and the rest are further references
    chains: list[str]  # the first that is filled counts
    unused: list[str]
    named: Named

    @property
    def question_role(self) -> str:
        return "dialogue" if self.summaries else "question"

    @property
    def answer_role(self) -> str:
        return "summary" if self.summaries else "answer"

    def describe(self) -> str:
        parts = [f"{self.question_role} from {listing(self.question, ' + ')}"]
        if self.chains:
            parts.append(f"chain from {listing(self.chains, ' or ')}")
        parts.append(f"{self.answer_role} from {listing(self.answers, ' and ')}")
        return f"{'; '.join(parts)}. Not used: {listing(self.unused) or 'none'}."


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Case and spacing make no difference to a field's name."""
    printable = name.encode(errors="replace").decode()
    return "_".join(printable.lower().split())


def listing(names: Collection[str], between: str = ", ") -> str:
    text = between.join(names)
    return text if len(text) <= 200 else text[:200] + "..."


def parse_flag(text: str | None) -> Named:
    named: Named = {}
    for part in text.split(",") if text else []:
        role, _, joined = part.partition("=")
        role = plain_name(role)
        names = [plain_name(name) for name in joined.split("+")]
        if role not in ROLES or not all(names):
            raise InputError(f"--fields cannot take {part[:40]!r}. It names {', '.join(ROLES)}, as in {EXAMPLE_FLAG}")
        if role in named:
            raise InputError(f"--fields names {role} twice; join fields with +, as in {EXAMPLE_FLAG}")
        named[role] = names
    if named.keys() & {"question", "answer"} and named.keys() & {"dialogue", "summary"}:
        raise InputError("--fields takes question and answer, or dialogue and summary, but not some of each")
    if len(named.get("chain", [])) > 1:
        raise InputError("--fields takes one field as the chain")
    return named


def as_flag(named: Named) -> str:
    parts = [f"{role}={'+'.join(names)}" for role, names in named.items()]
    return "--fields " + shlex.quote(listing(parts, ","))


def among(usual: Sequence[str], names: Collection[str]) -> list[str]:
    return [name for name in usual if name in names]


def with_context(question: str, names: Collection[str]) -> list[str]:
    """The usual context fields, the question, and then its options."""
    before = [name for name in among(CONTEXTS, names) if name != question]
    query = among(["query"], names) if question == "question" else []  # ProntoQA's `question` holds only the facts
    return [*before, question, *query, *among(OPTION_LISTS, names), *option_columns(names)]


def option_columns(names: Collection[str]) -> list[str]:
    columns = sorted(name for name in names if OPTION_COLUMN.fullmatch(name))
    if len(among(LETTERS[:4], names)) == 4:
        return columns
    return [name for name in columns if name not in LETTERS]  # a and b alone are as likely to be operands


def usual_question(names: Collection[str]) -> list[str]:
    found = among(QUESTIONS, names)
    return with_context(found[0], names) if found else []


def usual_answer(names: Collection[str]) -> list[str]:
    may_be_options = among(ANSWERS, names)[:1] == ["answers"] and among([*ANSWERS, *LIKELY_ANSWERS], names)[1:]
    if may_be_options:
        return []
    found = among(ANSWERS, names)[:1] or among(LIKELY_ANSWERS, names) or among(["solution"], names)
    return found if len(found) == 1 else []


def usual_summaries(names: Collection[str]) -> list[str]:
    numbered = sorted(name for name in names if NUMBERED_SUMMARY.fullmatch(name))
    return among(SUMMARIES, names)[:1] + numbered


def are_summaries(names: Collection[str], named: Named) -> bool:
    if named.keys() & {"question", "answer"}:
        return False
    if named.keys() & {"dialogue", "summary"}:
        return True
    if "question" in names and usual_answer(names):
        return False
    if among(DIALOGUES, names) and "question" not in names:
        return True
    return bool(usual_summaries(names)) and not usual_answer(names)


def choose(names: Collection[str], named: Named) -> Fields:
    """What `--fields` leaves open goes by the usual names. A role that no field fills is left empty."""
    taken = {name for role_names in named.values() for name in role_names}
    free = [name for name in names if name not in taken]
    summaries = are_summaries(free, named)
    if summaries:
        question = named.get("dialogue") or among(DIALOGUES, free)[:1]
        answers = named.get("summary") or usual_summaries(free)
    else:
        question = named.get("question") or usual_question(free)
        answers = named.get("answer") or usual_answer(free)
    usual_chains = [name for name in among(CHAINS, free) if name not in answers]
    chains = among(named.get("chain", usual_chains), names)  # a test file need not have the chain that was named
    used = {*question, *answers, *chains, *WRITTEN}
    unused = [name for name in names if name not in used]
    return Fields(summaries, question, answers, chains, unused, named)


def is_complete(fields: Fields, names: Collection[str]) -> bool:
    needed = fields.question + fields.answers
    return bool(fields.question and fields.answers) and all(name in names for name in needed)


def is_header(cells: Collection[str], named: Named) -> bool:
    names = [plain_name(cell) for cell in cells]
    return is_complete(choose(names, named), names)


def why_incomplete(fields: Fields, names: Collection[str], sample: Record) -> str:
    """The cause, and the flag that the sample row makes most likely."""
    absent = [name for name in fields.question + fields.answers if name not in names]
    if absent:
        cause = f"it has no field {listing(absent)}, which --fields names"
        kept = {role: wanted for role, wanted in fields.named.items() if not set(wanted) & set(absent)}
        fields = choose(names, kept)
    else:
        role = fields.answer_role if fields.question else fields.question_role
        cause = f"it is not clear which field is the {role}"
    cause += f". Its fields are {listing(names) or 'none'}"

    guess = guessed(fields, sample)
    if not guess.question or not guess.answers:
        return f"{cause}; it needs a question and an answer, or a dialogue and a summary"
    flag = as_flag(guess.named | {guess.question_role: guess.question, guess.answer_role: guess.answers})
    return f"{cause}. Name them, as in {flag}"


def guessed(fields: Fields, sample: Record) -> Fields:
    """Of the fields that are left, the longest is likely the question and the shortest the answer."""
    left = [name for name in fields.unused if is_content(name, sample.get(name))]
    left.sort(key=lambda name: len(str(sample[name])))
    question = fields.question
    if not question and left:
        not_context = [name for name in left if name not in CONTEXTS + OPTION_LISTS]
        longest = (not_context or left)[-1]
        question = with_context(longest, left)
        left = [name for name in left if name not in question]
    answers = fields.answers or among([*LIKELY_ANSWERS, "correct_answer"], left)[:1] or left[:1]
    if "answers" in left and "answers" not in answers:  # then they are the options
        question = [*question, "answers"]
    return replace(fields, question=question, answers=answers)


def is_content(name: str, value: object) -> bool:
    return value not in (None, "") and not IDENTIFIER.fullmatch(name)
