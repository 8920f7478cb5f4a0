"""Each method the slow, obvious way: transformers and plain PyTorch, a row at a time, with no cache and no padding."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from conftest import settings_of, write_splits

from nanocot import Example
from nanocot.models import pretrained
from nanocot.models.families import hub_names

ROWS = [
    Example("What is 2*3+4?", [["2*3=6", "6+4=10"], ["3+3=6", "4+6=10"], ["6+4"]], "10"),
    Example("7?", [[]], "7"),
    Example(
        "A question so long that its rows attend one by one: what is 1+1+1+1?",
        [["1+1=2", "2+1=3", "so"], ["two twos", "2+2"]],
        "four, or 4",
    ),
    Example("Half of 50?", [["50/2"]], "25"),
]
BOT = 0  # the rows of the markers' table
EOT = 1
PAUSE = 2


def write_rows(folder="rows"):
    """ROWS to train on, and one question each for validation and test."""
    return write_splits(
        folder,
        train=[{"question": row.question, "chains": row.chains, "answer": row.answer} for row in ROWS],
        valid=[{"question": "1+2?", "steps": ["1+2=3"], "answer": "3"}],
        test=[{"question": "2+2?", "steps": ["2+2=4"], "answer": "4"}],
    )


def aligned_after_sep(answer_pieces):
    """How many tokens after #### the aligned state lies, given the text of each of the answer's tokens."""
    real = [i for i, piece in enumerate(answer_pieces) if piece.strip(" [({")]
    return real[0] if real else len(answer_pieces) - 1


class Bytes:
    sep = 256
    eos = 257

    def encode(self, text):
        return list(text.encode())

    def pieces(self, tokens):
        return [chr(token) for token in tokens]


class Words:
    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.sep = self.tokenizer.get_vocab()["####"]
        self.eos = self.tokenizer.eos_token_id

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def pieces(self, tokens):
        return [self.tokenizer.decode([token]) for token in tokens]


@dataclass
class Row:
    question: list[int]
    steps: list[list[int]]
    answer: list[int]
    choice: int
    ends_with_answer: bool
    all_chains: list[list[int]]


@dataclass
class Written:
    chain: torch.Tensor  # the CE of each token, with ####
    answer: torch.Tensor  # the same, with <eos>
    aligned: list[torch.Tensor]  # for each layer


def joined(steps):
    return [token for step in steps for token in step]


def tiny_twin(settings):
    """The tiny model is a GPT-2 with exact GELU, a head of its own, and no biases on its matrices."""
    config = transformers.GPT2Config(
        vocab_size=258,
        n_positions=settings["context"],
        n_embd=settings["width"],
        n_layer=settings["layers"],
        n_head=settings["heads"],
        activation_function="gelu",
        tie_word_embeddings=False,
        bos_token_id=0,
        eos_token_id=257,
    )
    return transformers.GPT2LMHeadModel(config)  # its biases start at zero


class Oracle:
    """A run's model as a function of `weights`, which are what the run trains, under the run's names."""

    def __init__(self, folder, weights):
        self.settings = settings_of(folder)
        self.weights = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
        base = self.settings["model"]
        if base == "tiny":
            self.words = Bytes()
            self.model = tiny_twin(self.settings)
            base = str(Path(folder).with_suffix(".twin"))
            self.model.save_pretrained(base)
        else:
            self.words = Words(base)
            self.model = transformers.AutoModelForCausalLM.from_pretrained(base)
        self.model.eval().requires_grad_(False)
        self.names = hub_names(pretrained.load(base), self.model.config.model_type)
        self.apply_weights()

    def apply_weights(self):
        """Work out transformers' parameters anew: the trained ones, and W + (alpha / rank) B A under LoRA."""
        scale = self.settings["lora_alpha"] / self.settings["lora_rank"]
        self.parameters = {}
        for ours, (theirs, transposed) in self.names.items():
            layer = ours.removesuffix("weight")
            if ours in self.weights:
                weight = self.weights[ours]
                self.parameters[theirs] = weight.T if transposed else weight
            elif layer + "a" in self.weights:
                correction = scale * self.weights[layer + "b"] @ self.weights[layer + "a"]
                correction = correction.T if transposed else correction
                self.parameters[theirs] = self.model.get_parameter(theirs) + correction
        self.table = self.weights.get("embedding.weight", self.model.get_input_embeddings().weight)

    def row(self, example, choice=0):
        steps = example.chains[choice]
        return Row(
            question=self.words.encode(example.question + "\n"),
            steps=[self.words.encode(step + "\n") for step in steps],
            answer=self.words.encode(" " + example.answer),
            choice=choice,
            ends_with_answer=bool(steps) and steps[-1].endswith("=" + example.answer),
            all_chains=[joined(self.words.encode(step + "\n") for step in chain) for chain in example.chains],
        )

    # ------------------------------------------------------------------------------------------- reading and writing

    def embed(self, tokens):
        return self.table[torch.tensor(tokens, dtype=torch.long)]

    def marker(self, which):
        return self.weights["markers.weight"][which][None]

    def forward(self, *inputs):
        options = {"inputs_embeds": torch.cat(inputs)[None], "output_hidden_states": True, "use_cache": False}
        return torch.func.functional_call(self.model, self.parameters, kwargs=options, tie_weights=False)

    def write(self, prefix, chain, answer):
        tokens = [*chain, self.words.sep, *answer, self.words.eos]
        output = self.forward(prefix, self.embed(tokens))
        losses = F.cross_entropy(output.logits[0, len(prefix) - 1 : -1], torch.tensor(tokens), reduction="none")
        position = len(prefix) + len(chain) + aligned_after_sep(self.words.pieces(answer))
        aligned = [layer[0, position] for layer in output.hidden_states[1:]]
        return Written(losses[: len(chain) + 1], losses[len(chain) + 1 :], aligned)

    def project(self, hidden):
        def of(layer):
            return self.weights[f"extra.project.{layer}.weight"], self.weights[f"extra.project.{layer}.bias"]

        x = F.gelu(F.linear(hidden, *of(0)))
        x = F.linear(x, *of(2))
        return F.layer_norm(x, x.shape[-1:], *of(3))

    def with_marker(self, inputs, which):
        """Coconut's fine form has none, and nor has CODI under --no-bot."""
        if self.settings.get("curriculum") == "fine" or self.settings.get("bot") is False:
            return inputs
        return torch.cat([inputs, self.marker(which)])

    def think(self, question, count, project=lambda hidden: hidden):
        """The inputs for the question, <bot> and `count` thoughts."""
        inputs = self.with_marker(self.embed(question), BOT)
        for _ in range(count):
            if self.settings["pause"]:
                thought = self.marker(PAUSE)
            else:
                thought = project(self.forward(inputs).hidden_states[-1][0, -1:]) * self.settings["thought_scale"]
                if clip := self.settings.get("thought_clip"):
                    thought = F.hardtanh(thought, -clip, clip)
            inputs = torch.cat([inputs, thought])
        return inputs

    def think_softly(self, question, choice, true_steps=None):
        """The inputs for the question and all its steps, and each step's logits."""
        slots = self.settings["slots"]
        selector = self.weights["extra.selectors.weight"][choice]
        blanks = (self.marker(PAUSE) + selector).expand(slots - 1, -1)
        inputs = torch.cat([self.embed(question[:-1]), self.embed(question[-1:]) + selector])
        all_logits = []
        for i in range(self.settings["rounds"]):
            logits = self.forward(inputs, blanks).logits[0, -slots:]
            all_logits.append(logits)
            if true_steps:
                thoughts = self.embed(true_steps[i])
            elif self.settings["argmax"]:
                thoughts = self.table[logits.argmax(-1)].detach()
            else:
                thoughts = (logits.softmax(-1) @ self.table).detach()
            inputs = torch.cat([inputs, thoughts + selector])
        return inputs, torch.cat(all_logits)

    def think_of_all_chains(self, question, true_tokens=None):
        """The inputs for the question and CoT2's thoughts, and the log p that was predicted before each."""
        inputs = self.embed(question)
        all_log_p = []
        for place in range(self.settings["places"]):
            log_p = self.forward(inputs).logits[0, -1].log_softmax(-1)
            all_log_p.append(log_p)
            if self.settings["pause"]:
                thought = self.marker(PAUSE)
            elif true_tokens and self.settings["argmax"]:
                thought = self.embed([min(statistics.multimode(true_tokens[place]))])
            elif true_tokens:
                thought = self.embed(true_tokens[place]).mean(0, keepdim=True)
            elif self.settings["argmax"]:
                thought = self.embed([int(log_p.argmax())])
            else:
                thought = log_p.detach().exp()[None] @ self.table
            inputs = torch.cat([inputs, thought])
        return inputs, all_log_p

    # ----------------------------------------------- the methods: for one row, the values that each term is a mean of

    def cot(self, row, removed=0):
        written = self.write(self.embed(row.question), joined(row.steps)[removed:], row.answer)
        return {"chain": written.chain, "answer": written.answer}

    def no_cot(self, row):
        return {"answer": self.write(self.embed(row.question), [], row.answer).answer}

    def coconut(self, row, replaced, last=False):
        thoughts = self.think(row.question, replaced * self.settings["thoughts_per_step"])
        prefix = self.with_marker(thoughts, EOT)
        if last:
            return {"answer": self.write(prefix, [], row.answer).answer}
        if self.settings["step_tokens"]:
            chain = joined(row.steps)[replaced * self.settings["step_tokens"] :]
        else:
            chain = joined(row.steps[replaced:])
        written = self.write(prefix, chain, row.answer)
        return {"chain": written.chain, "answer": written.answer}

    def distill(self, row):
        return self.taught(row, self.embed(row.question))

    def codi(self, row):
        return self.taught(row, self.think(row.question, self.settings["thoughts"], self.project))

    def taught(self, row, student_prefix):
        steps = row.steps[:-1] if row.ends_with_answer else row.steps
        teacher = self.write(self.embed(row.question), joined(steps), row.answer)
        student = self.write(student_prefix, [], row.answer)
        distances = []
        for h_student, h_teacher in zip(student.aligned, teacher.aligned, strict=True):
            target = h_teacher.detach()
            if self.settings["align"] == "codi":
                distances.append(F.smooth_l1_loss(h_student, target) / target.std())
            else:
                distances.append(F.mse_loss(h_student, target) / target.var())
        if self.settings["align"] == "l2":
            distances = distances[-1:]
        return {
            "chain": self.settings["teacher_weight"] * teacher.chain,
            "answer": self.settings["teacher_weight"] * teacher.answer,
            "student": student.answer,
            "align": self.settings["weight"] * torch.stack(distances),
        }

    def soft(self, row, own_thoughts):
        slots = self.settings["slots"]
        rounds = self.settings["rounds"]
        steps = (row.steps + [[]] * rounds)[:rounds]
        targets = [(step + [self.words.eos] * slots)[:slots] for step in steps]
        inputs, logits = self.think_softly(row.question, row.choice, None if own_thoughts else targets)
        return {
            "steps": F.cross_entropy(logits, torch.tensor(joined(targets)), reduction="none"),
            "answer": self.write(inputs, [], row.answer).answer,
        }

    def cot2(self, row, own_thoughts):
        """The CE with a distribution over chains is the mean of the CE with each chain."""
        places = self.settings["places"]
        chains = row.all_chains if self.settings["chains"] == "all" else row.all_chains[:1]
        padded = [chain + [self.words.eos] * places for chain in chains]
        true_tokens = [[chain[place] for chain in padded] for place in range(places)]
        inputs, all_log_p = self.think_of_all_chains(row.question, None if own_thoughts else true_tokens)
        losses = [-log_p[tokens].mean() for log_p, tokens in zip(all_log_p, true_tokens, strict=True)]
        return {
            "thoughts": torch.stack(losses),
            "answer": self.write(inputs, [], row.answer).answer,
        }

    # ------------------------------------------------------------------------------------------------------ training

    def terms(self, method, rows):
        self.apply_weights()
        values = defaultdict(list)
        for row in rows:
            for name, value in method(self, row).items():
                values[name].append(value)
        return {name: torch.cat(each).mean() for name, each in values.items()}

    def reset_optimiser(self):
        self.momenta = {}
        for_adamw = []
        for name, weight in self.weights.items():
            if self.settings["muon_lr"] and name.startswith("blocks") and weight.ndim == 2:
                self.momenta[name] = torch.zeros_like(weight)
            else:
                for_adamw.append(weight)
        self.adamw = torch.optim.AdamW(for_adamw, weight_decay=self.settings["weight_decay"])

    def backward(self, terms):
        """Leaves the clipped gradient on the weights, and gives the norm that it had."""
        for weight in self.weights.values():
            weight.grad = torch.zeros_like(weight)
        sum(terms.values()).backward()
        return torch.nn.utils.clip_grad_norm_(self.weights.values(), self.settings["clip"])

    @torch.no_grad()
    def update(self, share_of_rate):
        self.adamw.param_groups[0]["lr"] = share_of_rate * self.settings["lr"]
        self.adamw.step()
        for name, momentum in self.momenta.items():
            weight = self.weights[name]
            momentum.copy_(0.95 * momentum + weight.grad)
            direction = muon_direction(weight.grad + 0.95 * momentum)
            weight -= share_of_rate * self.settings["muon_lr"] * direction


def muon_direction(matrix):
    """Jordan et al.'s polynomial, applied to the singular values themselves."""
    u, values, v = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    outputs, inputs = matrix.shape
    return max(1, outputs / inputs) ** 0.5 * (u * values @ v).float()
