"""A task's head: the model's own where that is for the task's labels, and otherwise a new one."""

import logging
from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pretrain.model.hf_io import HEADS_FILE, classifier_classes, load_with_head, runs_remote_code
from pretrain.model.saved_files import find_file, weight_names
from pretrain.readers.records import listed
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.spellings import places_among

_POOLING_LAYERS = ("classifier.dense", "pre_classifier", "pooler.dense")

logger = logging.getLogger(__name__)


def with_head(name: str, config: Any, task: Task) -> tuple[Any, Task, bool]:
    """Return the model, the task with its labels in the head's order, and if the head is new."""
    theirs = [str(config.id2label[index]) for index in range(config.num_labels)]
    classes, places = classifier_classes(config), None
    if _is_of_the_kind(config, classes, task):
        task = task.in_the_scheme_of(theirs)
        places = places_among(theirs, task.labels)
    vars(config).pop("carried_head", None)
    if places:
        task = replace(task, labels=sorted(task.labels, key=places.__getitem__))
    else:
        _name_outputs(config, task)
    options = {"config": config, "ignore_mismatched_sizes": True}
    hf_model, missing, _ = load_with_head(task.head, "an encoder", name, **options)
    layer_name, layer = output_layer(hf_model)
    _take_own_pooler(name, hf_model, missing)
    is_loaded = f"{layer_name}.weight" not in missing
    if places and len(places) < len(theirs):
        _keep_outputs(layer, sorted(places.values()))
    _name_outputs(hf_model.config, task)
    hf_model.num_labels = len(task.labels)

    if places and is_loaded:
        if len(places) == len(theirs):
            logger.info("%s has a head for these labels, which is kept.", name)
        else:
            logger.info("%s has a head for more labels. The new head starts as a part of it.", name)
    elif is_loaded or classes:
        logger.warning(
            "%s has a head for another task, with the labels %s, so a new head is started.",
            *(name, listed(theirs)),
        )
        nn.init.normal_(layer.weight, std=getattr(config, "initializer_range", 0.02))
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return hf_model, task, not (places and is_loaded)


def has_trained_pooler(name: str, hf_model: Any) -> bool:
    """Return whether the classifier reads [CLS] through a layer that pretraining has trained."""
    has_a_place = any(layer in _POOLING_LAYERS for layer, _ in hf_model.named_modules())
    return any("pooler" in key for key in weight_names(name)) or bool(
        has_a_place and _own_pooler(name)
    )


def _own_pooler(name: str) -> dict[str, Tensor]:
    """Return the pooler that pretraining has kept apart, in a family that has none of its own."""
    stored = load_file(path) if (path := find_file(name, HEADS_FILE)) else {}
    return {key.rpartition(".")[2]: each for key, each in stored.items() if ".own_pooler." in key}


def _take_own_pooler(name: str, hf_model: Any, missing: list[str]) -> None:
    """Start from it the new layer through which RoBERTa, DistilBERT or DeBERTa reads [CLS]."""
    pooler = _own_pooler(name)
    for layer in _POOLING_LAYERS if pooler else ():
        if f"{layer}.weight" in missing:
            hf_model.get_submodule(layer).load_state_dict(pooler)


def with_random_weights(config: Any, task: Task) -> Any:
    _name_outputs(config, task)
    return task.head.from_config(
        config, dtype=torch.float32, trust_remote_code=runs_remote_code(config)
    )


def output_layer(hf_model: Any) -> tuple[str, Any]:
    """Return the head's last layer, with its name."""
    encoder = set(hf_model.base_model.modules())
    linear = ((n, each) for n, each in hf_model.named_modules() if isinstance(each, nn.Linear))
    count = hf_model.config.num_labels
    return [(n, each) for n, each in linear if each not in encoder and each.out_features == count][
        -1
    ]


def _is_of_the_kind(config: Any, classes: list[str], task: Task) -> bool:
    ending = task.head.__name__.removeprefix("AutoModel")
    same_class = not classes or any(each.endswith(ending) for each in classes)
    return same_class and (
        not task.problem_type or config.problem_type in (None, task.problem_type)
    )


def _name_outputs(config: Any, task: Task) -> None:
    config.id2label = dict(enumerate(task.labels))
    config.label2id = {label: index for index, label in enumerate(task.labels)}
    config.problem_type = task.problem_type


@torch.no_grad()
def _keep_outputs(layer: Any, kept: list[int]) -> None:
    layer.weight, layer.out_features = nn.Parameter(layer.weight[kept]), len(kept)
    if layer.bias is not None:
        layer.bias = nn.Parameter(layer.bias[kept])
