"""The scoreboard: from a corpus and a few labels to a classifier, beside what a user might take.

Our rows run the product's own commands with their defaults, and are scored from `predict`'s output
on each task's dev file. Each finished step is kept in the output folder, so the same command goes
on after an interruption. The minutes of an interrupted step are those of its last attempt.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from filelock import FileLock
from sklearn.metrics import roc_auc_score

from pretrain.cache.workers import usable_cores
from pretrain.config.data import TaskSettings
from pretrain.files import read_json, write_json
from pretrain.reports.terminal import show_table
from pretrain.tasks.marked_text import located
from pretrain.tasks.reading import read_task
from pretrain.tasks.tf_idf import tf_idf_scores


class Job(NamedTuple):
    corpus: str
    is_chinese: bool = False
    is_coded: bool = False  # pairs of ids in headerless tables, which are scored by AUC
    tags: str | None = None  # `entities` are scored by F1 in running text, and `words` by accuracy
    is_conll: bool = False


JOBS = {
    "en_imdb": Job("en_imdb_train.txt.xz"),
    "en_sst2": Job("en_imdb_train.txt.xz"),
    "en_ohsumed": Job("en_ohsumed.txt.gz"),
    "zh_tnews": Job("zh_tnews_titles.txt.gz", is_chinese=True),
    "zh_chnsenticorp": Job("zh_shopping_reviews.txt.gz", is_chinese=True),
    "ids_oppo_pairs": Job("unlabelled.tsv.gz", is_coded=True),
    "ncbi_disease": Job("en_ohsumed.txt.gz", tags="entities", is_conll=True),
    "en_wnut17_ner": Job("en_imdb_train.txt.xz", tags="entities"),
    "zh_ud_pos": Job("zh_wikipedia_cmrc.txt", is_chinese=True, tags="words"),
}
COLUMNS = ["text", "text_pair", "label"]
ROWS = {
    "ours": "Ours, with task.unlabelled",
    "labelled": "Ours, from the labels alone",
    "untrained": "No pretraining",
    "tf_idf": "Tuned TF-IDF",
    "bert_tiny": "BERT-Tiny",
    "continued": "BERT-Tiny, continued",
    "minilm": "Frozen MiniLM",
}
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_JOINED = re.compile(r"[.,;:!?)\]%/-]|'(s|m|d|re|ve|ll)$|n't$")  # to the word before

Result = dict[str, float]  # `seconds`, `score` or both


class Scoreboard(NamedTuple):
    data: Path
    output: Path
    threads: int

    def cell(self, row: str, task: str, seed: int) -> Result | None:
        """Return a row's score on a task, and the seconds from the raw files to predictions."""
        job = JOBS[task]
        files, reading = folder_of(self.data, task), reading_of(job, "data")
        corpus = (files if job.is_coded else self.data / "corpora") / job.corpus
        is_unreadable = job.is_coded or (job.tags if row == "minilm" else job.is_chinese)
        if is_unreadable and row in ("bert_tiny", "continued", "minilm"):
            return None
        if row in ("tf_idf", "minilm"):  # which have no seed
            arguments = [__file__, self.data, "--alone", row, "--jobs", task]
            return self._once(f"{task}-{row}", lambda: json.loads(self._python(*arguments)))
        if row == "labelled":  # the first stage of our own row, which `finetune` scores
            self.cell("ours", task, seed)
            metric = "auc" if job.is_coded else "f1" if job.tags == "entities" else "accuracy"
            summary = read_json(self.output / f"{task}-ours-{seed}/summary.json")
            return {"score": summary[f"labelled_only_{metric}"]}
        if row == "bert_tiny":
            return self._fine_tuned(row, task, seed, BERT_TINY)
        name = corpus.name.split(".")[0] + (f"-{row}" if row in ("untrained", "continued") else "")
        asked = [
            "train",
            "+experiment=ngram",
            f"data.train=[{files / 'train.tsv'},{corpus}]"
            if job.is_coded
            else f"data.train={corpus}",
            *reading,
            f"run.dir={self.output / name}",
        ]
        if row == "untrained":  # the same vocabulary, under transformers' random weights
            asked += ["recipe=classic", "model.initialisation=stock"]
            asked += ["train.steps=1", "train.learning_rate=0"]
        if row == "continued":
            asked.append(f"model.from_pretrained={BERT_TINY}")
        pretrained = self._once(name, partial(self._pretrain, *asked))
        more = [f"task.unlabelled={corpus}", *reading] if row == "ours" else []
        tuned = self._fine_tuned(row, task, seed, self.output / name, *more)
        return tuned | {"seconds": tuned["seconds"] + pretrained["seconds"]}

    def _fine_tuned(self, row: str, task: str, seed: int, model: object, *more: str) -> Result:
        name, job = f"{task}-{row}-{seed}", JOBS[task]
        folder, (train, dev) = self.output / name, files_of(folder_of(self.data, task))

        def run() -> Result:
            asked = [
                f"task.train={train}",
                f"task.validation={dev}",
                *reading_of(job, "task"),
                *more,
            ]
            asked += [f"seed={seed}", "baselines=false", f"run.dir={folder}"]  # they are rows here
            self._pretrain("finetune", f"model.from_pretrained={model}", *asked)
            output, given = folder / "predictions.jsonl", reading_of(job, "task")
            if job.tags == "entities":
                write_running_texts(dev.parent, running := folder / "running.jsonl")
                given = [f"input={running}"]
            else:
                given += [f"input={dev}", *([] if job.tags else ["probabilities=true"])]
            self._pretrain("predict", f"model.from_pretrained={folder}", *given, f"output={output}")
            return {"score": score_of(job, records(output))}

        return self._once(name, run)

    def _once(self, name: str, run: Callable[[], Result]) -> Result:
        path = self.output / f"{name}.json"
        with FileLock(self.output / f".{name}.lock"):
            if not path.exists():
                started = time.perf_counter()
                write_json(path, run() | {"seconds": time.perf_counter() - started})
                print(name, read_json(path), file=sys.stderr)
        return dict(read_json(path))

    def _pretrain(self, *arguments: str) -> Result:
        self._python("-m", "pretrain", *arguments)
        return {}

    def _python(self, *arguments: object) -> str:
        limits = dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS"], str(self.threads))
        environment = os.environ | limits | {"WANDB_MODE": "disabled"}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        return done.stdout


def records(path: Path) -> list[Any]:
    with path.open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def score_of(job: Job, found: list[Any]) -> float:
    if job.is_coded:
        chances = [record["probabilities"]["1"] for record in found]
        return float(roc_auc_score([record["label"] for record in found], chances))
    if job.tags == "words":
        return fmean(a == b for r in found for a, b in zip(r["tags"], r["prediction"], strict=True))
    if job.tags == "entities":
        real, made = (
            {(n, s["start"], s["end"], s["label"]) for n, r in enumerate(found) for s in r[f] or ()}
            for f in ("label", "prediction")
        )
        return 2 * len(real & made) / (len(real) + len(made))
    return fmean(record["prediction"] == record["label"] for record in found)


def write_running_texts(folder: Path, target: Path) -> None:
    """Write a task's dev sentences as people type them, with their entities by character."""
    task = read_task(settings_of(folder))
    with target.open("w", encoding="utf-8") as file:
        for marked in filter(None, (example.marked for example in task.validation)):
            text, places = "", []
            for word in marked.words:
                is_joined = not text or text[-1] in "([-/" or _JOINED.match(word)
                text += word if is_joined else f" {word}"
                places.append((len(text) - len(word), len(text)))
            spans = [{"start": a, "end": b, "label": c} for a, b, c in located(marked.tags, places)]
            file.write(json.dumps({"text": text, "label": spans}) + "\n")


def folder_of(data: Path, task: str) -> Path:
    return data / ("as_published" if JOBS[task].is_conll else "tasks") / task


def files_of(folder: Path) -> list[Path]:
    job = JOBS[folder.name]
    suffix = "tsv" if job.is_coded else "txt" if job.is_conll else "jsonl"
    return [folder / f"{split}.{suffix}" for split in ("train", "dev")]


def settings_of(folder: Path) -> TaskSettings:
    train, dev = files_of(folder)
    job, named = JOBS[folder.name], TaskSettings(train=str(train), validation=str(dev))
    if job.is_coded:
        return replace(named, metric="auc", columns=COLUMNS)
    return replace(named, format="conll") if job.is_conll else named


def reading_of(job: Job, group: str) -> list[str]:
    if job.is_conll and group == "task":
        return ["task.format=conll"]
    return [f"{group}.columns=[{','.join(COLUMNS)}]"] if job.is_coded else []


def with_split_tasks(data: Path, tasks: list[str], folder: Path) -> Path:
    """Make a data folder whose dev files are a third of each training file."""
    for task in tasks:
        (own := folder_of(folder, task)).mkdir(parents=True, exist_ok=True)
        (train, dev), (whole, _) = files_of(own), files_of(folder_of(data, task))
        end = b"\n\n" if JOBS[task].is_conll else b"\n"
        examples = [each + end for each in whole.read_bytes().split(end) if each]
        dev.write_bytes(b"".join(examples[::3]))
        train.write_bytes(b"".join(examples[1::3] + examples[2::3]))
        if JOBS[task].is_coded:
            shutil.copy(whole.with_name(JOBS[task].corpus), own)
    if not (folder / "corpora").exists():
        (folder / "corpora").symlink_to((data / "corpora").absolute())
    return folder


def tf_idf(files: Path) -> Result:
    task = read_task(settings_of(files))
    return {"score": tf_idf_scores(task)[task.leading_metric]}


def frozen_minilm(files: Path) -> Result:
    """Score a logistic regression, tuned by three folds, on the mean states of 256 tokens."""
    import torch
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from transformers import AutoModel, AutoTokenizer

    name = MULTILINGUAL_MINILM if JOBS[files.name].is_chinese else MINILM
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def embedded(examples: list[Any]) -> tuple[Any, list[Any]]:
        examples, vectors = sorted(examples, key=lambda each: len(each["text"])), []
        for first in range(0, len(examples), 16):
            texts = [each["text"] for each in examples[first : first + 16]]
            batch = tokenizer(
                texts, padding=True, truncation=True, max_length=256, return_tensors="pt"
            )
            vectors.append((model(**batch)[0] * batch["attention_mask"][..., None]).sum(dim=1))
        return torch.nn.functional.normalize(torch.cat(vectors)).numpy(), [
            e["label"] for e in examples
        ]

    folds = GridSearchCV(LogisticRegression(max_iter=500), {"C": [1, 10, 100]}, cv=3)
    folds.fit(*embedded(records(files / "train.jsonl")))
    return {"score": folds.score(*embedded(records(files / "dev.jsonl")))}


def shown(results: list[Result | None]) -> str:
    if not (found := list(filter(None, results))):
        return ""
    scores = sorted(100 * each["score"] for each in found)
    spread = f" ({scores[0]:.1f}-{scores[-1]:.1f})" if scores[0] < scores[-1] else ""
    minutes = fmean(each.get("seconds", 0) for each in found) / 60
    return f"{fmean(scores):.1f}{spread}" + (f", {minutes:.1f} min" if minutes else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with corpora/, tasks/ and as_published/")
    parser.add_argument("--output", type=Path, default=Path("runs/scoreboard"))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", type=int, default=3, help="the fine-tunes in each cell")
    parser.add_argument(
        "--parallel", type=int, default=1, help="cells at a time, sharing the cores"
    )
    parser.add_argument(
        "--split", action="store_true", help="score a third of train, to choose settings"
    )
    parser.add_argument("--alone", choices=("tf_idf", "minilm"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        score = tf_idf if options.alone == "tf_idf" else frozen_minilm
        print(json.dumps(score(folder_of(options.data, options.jobs[0]))))
        return

    options.output.mkdir(parents=True, exist_ok=True)
    if options.split:
        options.output /= "split"
        options.data = with_split_tasks(options.data, options.jobs, options.output / "data")
    threads = max(1, usable_cores() // options.parallel)
    board, seeds = Scoreboard(options.data, options.output, threads), range(options.seeds)
    cells = [(row, task, seed) for seed in seeds for row in options.rows for task in options.jobs]
    with ThreadPoolExecutor(options.parallel) as pool:
        results = dict(zip(cells, pool.map(lambda cell: board.cell(*cell), cells), strict=True))
    print(
        f"Accuracy, AUC or F1 in per cent: the seeds' mean and range. Minutes on {threads} cores."
    )
    show_table(
        ["", *options.jobs],
        (
            [ROWS[row], *(shown([results[row, task, s] for s in seeds]) for task in options.jobs)]
            for row in options.rows
        ),
    )


if __name__ == "__main__":
    main()
