"""The real step on fake cuda tensors. It shows nothing about values, kernels or NCCL.

Runs in a process of its own, which has loaded idle_device.cpp before torch.
"""

import os
import traceback
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from unittest import mock

import torch
import yaml
from accelerate.state import AcceleratorState
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pretrain.boundaries.sources import BoundarySources
from pretrain.config.data import DataSettings, TaskSettings
from pretrain.config.presets import CONFIG_FOLDER
from pretrain.config.train import LoopSettings, ModelSettings
from pretrain.corpus.splits import prepare_corpus
from pretrain.model.inference import by_text
from pretrain.objectives.auxiliary.shared_tokens import SharedTokensLoss
from pretrain.objectives.base import OBJECTIVES, objective_named
from pretrain.objectives.helper import HelperModel
from pretrain.objectives.mlm import MLMLoss
from pretrain.objectives.model import MaskedLM
from pretrain.runtime.distributed import start_accelerator
from pretrain.tasks.dataset import TaskDataset
from pretrain.tasks.kinds.base import TASK_KINDS
from pretrain.tasks.model import TaskModel
from pretrain.tasks.reading import read_task
from pretrain.tasks.rule import Plan
from pretrain.training.build import new_model, pretrainer, step_stream
from pretrain.training.inputs import dataset_of
from pretrain.training.trainer import Trainer
from tests.data.support import corpus_of, saved
from tests.model.support import TOKENIZER, stock_model
from tests.objectives.support import MASKINGS, sentences
from tests.support import preset
from tests.tasks.support import examples, write_jsonl

RECIPES = {p.stem: yaml.safe_load(p.read_text()) for p in CONFIG_FOLDER.glob("recipe/*.yaml")}
LOOP = {"steps": 9, "batch_size": 4, "learning_rate": 1e-3, "warmup_share": 0, "decay_share": 0}
COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)
PLANTED = {
    "cpu tensor": lambda states: states + torch.ones(states.shape[-1]),
    "wait": lambda states: states * states.sum().item(),
    "blocking copy": lambda states: states + torch.ones(1).to(states.device),
}


class Watch(TorchDispatchMode):
    """An operation that waits for a value raises by itself, since a fake tensor has none."""

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        options = options or {}
        result = operation(*arguments, **options)
        copies = operation in COPIES
        tensors = (each for each in tree_leaves([arguments, result]) if torch.is_tensor(each))
        if len({each.device for each in tensors if each.ndim or copies}) > 1:
            assert copies, f"{operation} was given a CPU tensor"
            assert options.get("non_blocking") or arguments[2:] == (True,), "a blocking copy"
        return result


@contextmanager
def a_gpu():
    answers = {
        "is_bf16_supported": True,
        "get_device_capability": (9, 0),
        "is_current_stream_capturing": False,
        **dict.fromkeys(["manual_seed", "_lazy_init"]),
        "Event": mock.Mock(),
    }
    answers = {f"torch.cuda.{name}": answer for name, answer in answers.items()} | {
        "torch.cuda.amp.common.amp_definitely_not_available": False,
        "torch.optim.Optimizer._accelerator_graph_capture_health_check": None,
        "accelerate.accelerator.is_bf16_available": True,
        "pretrain.runtime.distributed.has_gpu": True,
    }
    AcceleratorState._reset_state(True)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, ACCELERATE_TORCH_DEVICE="cuda:0"))
        for name, answer in answers.items():
            stack.enter_context(mock.patch(name, lambda *_, a=answer, **__: a, create=True))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield


def moved(model):
    """`Module.to` cannot turn real parameters into fake ones. Tied ones stay tied."""
    fakes = {
        p: torch.empty_like(p, device="cuda:0") for p in [*model.parameters(), *model.buffers()]
    }
    fakes |= {p: torch.nn.Parameter(fakes[p], p.requires_grad) for p in model.parameters()}
    for module in model.modules():
        for table in (module._parameters, module._buffers):
            table.update({name: fakes[each] for name, each in table.items() if each is not None})
    model.to = lambda *_: model
    return model


def take_steps(model, make_trainer, batches_for):
    with a_gpu():
        with (fake := FakeTensorMode(allow_non_fake_inputs=True)):
            for helper in getattr(model, "helpers", {}).values():
                moved(helper.hf_model)
            trainer = make_trainer(moved(model))
        first, second, *_ = batches_for(trainer)
        with fake:
            trainer.step(first)  # which makes the optimiser's state
            with Watch():
                assert trainer.step(second).values.is_cuda
    learning = [each for each in model.parameters() if each.requires_grad]
    assert all(each in trainer.optimiser.state for each in learning), "DDP needs every gradient"


def pretraining(corpus, objective="mlm", recipe="transfer", shape=None, **loop):
    chosen = RECIPES[recipe]
    masking = MASKINGS.get(objective, preset("dynamic"))
    objective = objective_named(objective, chosen.get("objective", {}).get("auxiliary"))
    if corpus.train.tokens.has_pairs:
        objective.losses[SharedTokensLoss] = 1.0
    boundaries = BoundarySources(masking, corpus.tokenizer, lambda: corpus.train.tokens)
    rows = dataset_of(corpus.train, boundaries, objective, corpus.vocabulary, 0, False).train
    shape = ModelSettings(layers=2, width=16, heads=2, **shape or {})
    model = MaskedLM(new_model(shape, corpus.tokenizer, 32, corpus.log_prior, 0), objective)
    if "anchor" in model.heads:
        model.helpers["anchor"] = HelperModel(deepcopy(model.hf_model))
    loop |= LOOP | chosen.get("train", {})
    settings = LoopSettings(micro_batch_size=2, cuda_graphs=False, **loop)
    take_steps(
        model,
        lambda model: pretrainer(model, settings, 0),
        lambda trainer: step_stream(trainer, rows, range(1, 3)),
    )


def finetuning(folder, kind, precision, form=None, is_student=False):
    labels = {"regression": lambda n: n / 2, "multi_label": lambda n: ["a", "b"][: 1 + n % 2]}
    records = list(examples(form or ("entities" if kind == "tokens" else "sentences"), 12))
    if kind in labels:
        records = [record | {"label": labels[kind](n)} for n, record in enumerate(records)]
    path = str(write_jsonl(folder / "task.jsonl", records))
    stock_model().save_pretrained(folder / "model")
    task = read_task(TaskSettings(train=path, validation=path, kind=kind))
    model = TaskModel(str(folder / "model"), task, 0.1)
    task, has_pairs = model.task, form == "pairs"
    model.follow(
        Plan(2, 4, 1e-3, 0.5, embedding_factor=2, class_balance=1, shared_tokens=has_pairs)
    )
    encode = partial(task.encode, tokenizer=TOKENIZER, length=8 if form else 3)
    texts = by_text(list(encode(task.train)))
    if is_student:
        model.go_on_from(model)
        texts = task.lessons(
            task.train, list(encode(task.train)), None, lambda some: list(encode(some))
        )
    dataset = TaskDataset(texts, 0, 4, 16, 0, sep_id=TOKENIZER.sep_token_id if has_pairs else None)
    widths, embeddings = set(), model.hf_model.base_model.embeddings.LayerNorm
    embeddings.register_forward_pre_hook(lambda _, given: widths.add(given[0].shape[1]))
    take_steps(
        model,
        lambda model: Trainer(model, LoopSettings(**LOOP), 0, start_accelerator(precision)),
        lambda _: islice(dataset.batches(0, 0, 1), 2),
    )
    assert widths == {32}, "cuDNN would plan attention for each width"


def planted(corpus, fault):
    forward = MLMLoss.forward

    def faulty(self, hf_model, states, labels):
        return forward(self, hf_model, PLANTED[fault](states), labels)

    with mock.patch.object(MLMLoss, "forward", faulty):
        pretraining(corpus)


def faults():
    """By case: a traceback, or None."""
    folder, found = Path.cwd(), {}
    corpus = corpus_of(folder, sentences([[5, 6, 7], [9, 4]] * 20), max_length=32)

    def check(name, step, *arguments, **options):
        found[name] = None
        try:
            step(*arguments, **options)
        except Exception:
            found[name] = traceback.format_exc(limit=-12)

    # The transfer recipe has every loss that classic has, so only the optimiser is left to vary.
    for objective in OBJECTIVES:
        check(objective, pretraining, corpus, objective, "transfer")
    for precision, recipe in [
        *product(("fp32", "fp16"), ("classic", "transfer")),
        ("tf32", "classic"),
        ("bf16", "embedding"),
    ]:
        check(f"{precision} {recipe}", pretraining, corpus, recipe=recipe, precision=precision)
    for kind, precision in zip(TASK_KINDS, cycle(["fp16", "bf16"])):
        check(f"{kind} {precision}", finetuning, folder, kind, precision)
    check("a task of pairs", finetuning, folder, "sentences", "bf16", form="pairs")
    check("a task of words", finetuning, folder, "tokens", "bf16", form="words")
    check("a student", finetuning, folder, "sentences", "bf16", is_student=True)
    lines = "text,text_pair\n" + "w1 w2 w3 w4,w4 w5 w1\nw6 w7,w8 w7 w9\n" * 20
    path = str(saved(folder, "pairs.csv", lines))
    pairs = prepare_corpus(
        DataSettings(train=path, validation=path, max_length=32), corpus.tokenizer
    )
    check("pairs", pretraining, pairs)
    check("varlen", pretraining, corpus, attention="varlen")
    check("recomputed", pretraining, corpus, shape={"dropout": 0.1}, gradient_checkpointing=True)
    check("modernbert", pretraining, corpus, shape={"architecture": "modernbert"})
    for fault in PLANTED:
        check(f"planted {fault}", planted, corpus, fault)
    return found
