"""The model and the tokenizer that a run's settings describe."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nanocot import lookup, lora
from nanocot.model import Config, Transformer
from nanocot.models import families, hub, pretrained, vocabulary
from nanocot.models.kernels import FAST
from nanocot.process import InputError
from nanocot.rows.generated import EMBEDDING_SIZE
from nanocot.rows.tokenizer import Tokenizer, of_bytes
from nanocot.rows.words import of_words
from nanocot.runs.settings import Settings

Extra = Callable[[int], dict[str, nn.Module]]  # a script's own: the modules that it adds to a model of some width


def base_model(config: Settings) -> str:
    """The pretrained model's folder, or its Hub name at the revision that the run has pinned."""
    if not config.model_revision:
        return config.model
    repository, _, _ = config.model.partition("@")
    return f"{repository}@{config.model_revision}"


def pin_base_model(config: Settings) -> None:
    """Record on `config` which pretrained model it has, or refuse one that is not the one recorded."""
    if config.model == "tiny":
        return
    config.model_revision = hub.revision_of(base_model(config))
    fingerprint = hub.fingerprint(base_model(config))
    if config.model_sha256 not in (None, fingerprint):
        raise InputError(
            f"{config.model} is not the model that the run was trained on: its configuration, vocabulary or weights "
            "differ. Give --model a folder that has the original"
        )
    config.model_sha256 = fingerprint


def pretrained_shape(config: Settings) -> Config:
    return families.our_config(pretrained.hub_config(base_model(config)))


def context_of(config: Settings) -> int:
    """The longest sequence. It takes no weights to know it, and an architecture that nanocot lacks is refused here."""
    if config.model == "tiny":
        return config.context
    return pretrained_shape(config).context


def make_tokenizer(config: Settings) -> Tokenizer:
    """A pretrained model's own. The tiny model has its data file's, or else the run's words, or else bytes."""
    if config.model != "tiny":
        context_of(config)  # refuse an architecture before downloading more
        return vocabulary.of_model(base_model(config))
    of_the_data = own_tiny_tokenizer(config)
    if of_the_data:
        return of_the_data(config)
    return of_bytes() if config.words is None else of_words(config.words)


def own_tiny_tokenizer(config: Settings) -> Callable[[Settings], Tokenizer] | None:
    data_file = lookup.data_sets().get(config.data)
    return getattr(lookup.module_of(data_file), "tiny_tokenizer", None) if data_file else None


def make_model(config: Settings, tokenizer: Tokenizer, extra: Extra | None, device: torch.device) -> Transformer:
    """The model before any training."""
    torch.manual_seed(config.seed)
    if config.model == "tiny":
        model = tiny_model(config, tokenizer.size)
    else:
        model = pretrained.load(base_model(config))
    if config.has_lora:
        lora.attach(model, config.lora_rank, config.lora_alpha, config.lora_dropout)
    if extra:
        model.extra.update(extra(model.config.width))

    if config.dropout is not None:
        model.config.embed_dropout = config.dropout
        model.config.attention_dropout = config.dropout
        model.config.residual_dropout = config.dropout
    model.sep = tokenizer.sep
    model.eos = tokenizer.eos
    model.autocast = config.precision == "bfloat16"
    if model.autocast and config.has_lora:
        freeze_in_bfloat16(model)
    return model.to(device).train()


def tiny_model(config: Settings, vocab: int) -> Transformer:
    shape = Config(
        vocab=vocab,
        width=config.width,
        layers=config.layers,
        heads=config.heads,
        kv_heads=config.heads,
        head_dim=config.width // config.heads,
        mlp_width=4 * config.width,
        context=config.context,
        fused_qkv=True,
        kernels=FAST,
    )
    model = Transformer(shape)
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=EMBEDDING_SIZE)  # at PyTorch's 1, the first plateau lasts twice as long
    return model


def freeze_in_bfloat16(model: Transformer) -> None:
    """Only frozen matrices: what trains stays in float32, where small updates are not rounded away.

    GPT-2's logits lie near -100, where bfloat16 counts in halves and picks another token one time in ten. Taking the
    mean row from the head brings them near 0, and leaves the softmax as it was.
    """
    centred = model.head - model.head.mean(0)
    model.unembedding = nn.Linear(model.config.width, model.config.vocab, bias=False, device="meta")
    model.unembedding.weight = nn.Parameter(centred, requires_grad=False)
    for weight in model.parameters():
        if weight.ndim == 2 and not weight.requires_grad:
            weight.data = weight.data.bfloat16()


def put_weights(model: Transformer, weights: dict[str, Tensor], source: object) -> None:
    """Strictly: a missing projection would otherwise load without complaint, and score near zero."""
    ours = {(name, weight.shape) for name, weight in lora.trainable(model).items()}
    theirs = {(name, weight.shape) for name, weight in weights.items()}
    if ours != theirs:
        first_name, _ = min(ours ^ theirs)
        raise InputError(f"the weights of {source} do not fit this model, first at {first_name}")
    model.load_state_dict(weights, strict=False)
