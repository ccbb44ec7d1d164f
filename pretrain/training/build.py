"""Making the model that a run starts from, and its trainer."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import psutil
import torch
from torch import nn
from transformers import AutoConfig, AutoModelForMaskedLM

from pretrain.arrays import Floats, Ints
from pretrain.config.train import CPU_MICRO_BATCH, LoopSettings, ModelSettings, TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows, StepStream
from pretrain.data.vocabulary_sample import VocabularySampler
from pretrain.errors import require, require_choice
from pretrain.model.architectures import ARCHITECTURES, architecture_of, check_new_model
from pretrain.model.attention import Kernels
from pretrain.model.export import ConfigSource
from pretrain.model.extra_weights import ExtraWeights
from pretrain.model.hf_io import add_pooler
from pretrain.model.matching import is_new_to_pairs, start_matching
from pretrain.objectives.auxiliary.shared_tokens import SharedTokensLoss, objective_for
from pretrain.objectives.base import completed_options, objective_of
from pretrain.objectives.helper import HelperModel
from pretrain.objectives.model import MaskedLM, masked_lm
from pretrain.runtime.distributed import compute_dtype, start_accelerator
from pretrain.seeding import key
from pretrain.training.cuda_graphs import GraphedTrainer
from pretrain.training.embeddings import initialise_embeddings
from pretrain.training.optimiser import OPTIMISERS
from pretrain.training.sizing import fit_to_device, static_shapes
from pretrain.training.trained_model import trained_model
from pretrain.training.trainer import Trainer

S = TypeVar("S", bound=TrainSettings)


def with_checked_choices(settings: S) -> S:
    """Check the settings that name a table's entry, and fill in the options of the losses."""
    objective = replace(settings.objective, options=completed_options(settings.objective))
    settings = replace(settings, objective=objective)
    chosen = objective_of(settings)
    chosen.check(settings)
    chosen.helper_models(settings)  # which a loss may be unable to name
    check_new_model(settings.model)
    require_choice("train.optimiser", settings.train.optimiser, tuple(OPTIMISERS))
    return settings


def pretrainer(
    model: MaskedLM, settings: LoopSettings, seed: int, rows: MaskedRows | None = None
) -> Trainer:
    """Make a model's trainer. Given the `rows`, it also fits its settings to the device."""
    recompute, by_document = settings.gradient_checkpointing, settings.attention == "varlen"
    config = model.hf_model.config
    accelerator = start_accelerator(settings.precision, settings.timeout_seconds)
    require(
        not by_document
        or (
            compute_dtype(accelerator).itemsize == 2
            and torch.cuda.get_device_capability()[0] >= 8
            and config.hidden_size // config.num_attention_heads % 8 == 0
        ),
        "train.attention=varlen needs an Ampere GPU or newer, bf16 or fp16, and heads whose width "
        "is a multiple of 8. Set train.attention=dense.",
    )
    if rows:
        settings = fit_to_device(settings, model, rows, accelerator)
    on_gpu = accelerator.device.type == "cuda"
    static = (on_gpu or settings.compile) and model.takes_padding
    model.use(Kernels(settings.compile, recompute, by_document, settings.fast_math, static, on_gpu))
    # The loss scaler and recomputation both consult the host in mid-step.
    graphed = on_gpu and static and settings.cuda_graphs and not (recompute or accelerator.scaler)
    kind = GraphedTrainer if graphed and accelerator.num_processes == 1 else Trainer
    return kind(model, settings, seed, accelerator)


def step_stream(
    trainer: Trainer, rows: MaskedRows, steps: range, counts: Ints | None = None
) -> StepStream:
    """Return a rank's batches. Given the tokens' `counts`, they may sample the vocabulary."""
    settings, accelerator = trainer.settings, trainer.accelerator
    size = settings.micro_batch_size or CPU_MICRO_BATCH
    own = math.ceil(settings.batch_size / accelerator.num_processes)
    shapes = static_shapes(rows, min(size, own)) if trainer.model.kernels.static_shapes else None
    place = accelerator.process_index, accelerator.num_processes
    sampler = None
    if counts is not None and (sampled := sampled_tokens(trainer, len(counts))):
        sampler = VocabularySampler(counts, sampled, rows.seed)
    return StepStream(
        rows, steps, settings.batch_size, size, *place, trainer.schedule, shapes, sampler
    )


def sampled_tokens(trainer: Trainer, vocab_size: int) -> int | None:
    """Return the size of a step's sample of the vocabulary, or None where one would not pay."""
    size, model = trainer.settings.sampled_softmax, trainer.model
    is_used = architecture_of(model.hf_model.config).transform and not model.kernels.on_gpu
    return size if is_used and 0 < 2 * size < vocab_size else None


def prepare_embeddings(settings: TrainSettings, corpus: Corpus) -> None:
    """Cache the analysis of the corpus from which a new model's embeddings will start."""
    shape, length = replace(settings.model, layers=1), settings.data.max_length
    if shape.initialisation == "lsa" and not (shape.from_pretrained or shape.embeddings_from):
        hf_model = new_model(shape, corpus.tokenizer, length, corpus.log_prior, settings.seed)
        initialise_embeddings(hf_model, shape, corpus)


def starting_model(settings: TrainSettings, corpus: Corpus) -> MaskedLM:
    objective, name = objective_for(settings, corpus), settings.model.from_pretrained
    length, tokenizer = settings.data.max_length, corpus.tokenizer
    if name is None:
        objective.check_architecture(ARCHITECTURES[settings.model.architecture])
        hf_model = new_model(settings.model, tokenizer, length, corpus.log_prior, settings.seed)
        initialise_embeddings(hf_model, settings.model, corpus)
        extra_weights, new_weights = ExtraWeights(), list[str]()
    else:
        hf_model, extra_weights, new_weights = trained_model(name, settings, corpus)
    architecture, compares = architecture_of(hf_model.config), SharedTokensLoss in objective.losses
    if compares and corpus.vocabulary.marks_segments and is_new_to_pairs(hf_model):
        start_matching(hf_model, corpus.train.counts, tokenizer.cls_token_id)
    if objective.segments > 1 and architecture.transform:
        _add_segments(hf_model, objective.segments)
    if getattr(hf_model.config, "pretraining", {}).get("pooler"):
        add_pooler(hf_model)  # one that an earlier run has trained is carried on
    hf_model.config.pretraining = {
        "objective": objective.name,
        "row_length": length,
        "fills_blanks": objective.predicts_masks and settings.masking.mask_share > 0,
    } | ({"shared_tokens": True} if compares else {})
    torch.manual_seed(key(settings.seed, "heads"))
    model = masked_lm(hf_model, objective)
    model.extra_weights, model.new_weights = extra_weights, new_weights
    if (rate := settings.train.learning_rate) and (head_rate := settings.train.head_learning_rate):
        model.head_factor = max(1.0, head_rate / rate)
    if architecture.has_pooler and hf_model.base_model.pooler:
        hf_model.config.pretraining["pooler"] = True
    for head in model.heads.values():
        head.start_from_corpus(corpus)
        if name is not None:
            head.start_from(name, hf_model)
    if name is not None:
        model.load_pooler(name)
        if not settings.tokenizer.replace:  # or their biases would be those of other tokens
            model.load_heads(name)
        model.config_source = ConfigSource.of_saved_model(name)
    for loss, helper in objective.helper_models(settings).items():
        # The starting model is taken as it has been fitted to this run's vocabulary and rows.
        is_start = helper == name
        model.helpers[loss] = (
            HelperModel(deepcopy(hf_model))
            if is_start
            else HelperModel.named(helper, tokenizer, length)
        )
    return model


def new_model(
    settings: ModelSettings, tokenizer: Any, row_length: int, log_prior: Floats, seed: int
) -> Any:
    architecture = ARCHITECTURES[settings.architecture]
    assert architecture.new_config
    shape: dict[str, Any] = {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "num_hidden_layers": settings.layers,
        "hidden_size": settings.width,
        "num_attention_heads": settings.heads,
        "max_position_embeddings": row_length,
        **dict.fromkeys(architecture.dropouts, settings.dropout),
        **architecture.new_config(settings, tokenizer),
    }
    check_size(settings, len(tokenizer))
    torch.manual_seed(key(seed, "weights"))
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(settings.architecture, **shape))
    if settings.initialisation != "stock":
        model.get_output_embeddings().bias.data.copy_(torch.from_numpy(log_prior))
        if architecture.initialise_locally:
            architecture.initialise_locally(model)
    return model


def check_size(shape: ModelSettings, vocab_size: int) -> None:
    """Refuse a model whose weights exceed this machine's memory."""
    parameters = 12 * shape.layers * shape.width**2 + vocab_size * shape.width
    memory = psutil.virtual_memory().total
    require(
        4 * parameters <= memory,
        f"model.layers={shape.layers} and model.width={shape.width} make {parameters / 1e9:,.1f} "
        f"billion parameters, which do not fit in this machine's {memory / 1e9:,.0f} GB.",
    )


def _add_segments(hf_model: Any, count: int) -> None:
    """Add segment embeddings, each as a copy of an old one."""
    tables = hf_model.base_model.embeddings
    old = tables.token_type_embeddings.weight.detach()
    if len(old) < count:
        copies = old[torch.arange(count) % len(old)]
        tables.token_type_embeddings = nn.Embedding.from_pretrained(copies, freeze=False)
        hf_model.config.type_vocab_size = count
