"""The manual's links lead somewhere, and the commands of its guides run on small inputs."""

import csv
import re
import shlex
import shutil

import pytest
import yaml

from tests.end_to_end.test_id_pairs import coded, written
from tests.support import ROOT, story
from tests.tasks.support import examples, write_jsonl

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
GUIDES = ["tutorial", "new-model", "continue", "pairs", "entities", "compare", "scaling"]
PUBLISHED = "google/bert_uncased_L-2_H-128_A-2"
PRETRAINING = ["data.max_length=32", "train.eval_rows=4"]
BUDGETS = {"train.max_time": "0.2s", "train.extend_to": 150, "train.steps": 2}


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def test_both_readmes_have_the_same_commands():
    assert commands_of("README.md") == commands_of("README.zh-CN.md")


def made_small(command, *arguments):
    """Shorten a typed budget, and add settings that make the job take a second."""
    typed = dict(each.split("=", 1) for each in arguments)
    typed |= {key: value for key, value in BUDGETS.items() if key in typed}
    added = {"finetune": ["train.steps=2"], "prepare": PRETRAINING[:1]}.get(command, [])
    if command in ("train", "compare") and "train.extend_to" not in typed:
        added = PRETRAINING + ([] if typed.keys() & BUDGETS.keys() else ["train.steps=2"])
        added += [] if "model.from_pretrained" in typed else ["model.width=32"]
    if command == "compare":
        added += ["seeds=[0]", "finetune.steps=1", "finetune.repeats=1", "finetune.probe=false"]
    typed = dict(each.split("=") for each in added) | typed
    return [command, *(f"{key}={value}" for key, value in typed.items())]


@pytest.fixture
def readers_files(tmp_path, finished_run):
    for name in ("corpus.txt", "reviews.txt"):
        (tmp_path / name).write_text(story(120))
    (tmp_path / "new.txt").write_text(story(1))
    for name, seed in (("train", 0), ("dev", 1)):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["text", "label"])
            writer.writeheader()
            writer.writerows(examples("sentences", 60, seed))
        written(tmp_path, f"{name}.tsv", coded(60, seed))
    written(tmp_path, "test.tsv", (row[:2] for row in coded(30, 2)))
    texts = (each["text"] for each in examples("sentences", 30))
    spans = ({"text": t, "label": [[t.rindex(" ") + 1, len(t), "PLACE"]]} for t in texts)
    write_jsonl(tmp_path / "annotated.jsonl", spans)
    shutil.copytree(finished_run / "model", tmp_path / PUBLISHED)  # a folder outranks a Hub id


@pytest.mark.slow
@pytest.mark.usefixtures("readers_files")
@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in GUIDES)])
def test_a_pages_commands_run(pretrain, tmp_path, monkeypatch, page):
    """Those that need a launcher or a GPU are only composed."""
    monkeypatch.setattr("pretrain.training.forecast._SAMPLE_SECONDS", 0.1)
    monkeypatch.setattr("pretrain.tasks.rule._STUDENT_READS", 64)
    assert commands_of(page)
    for words in commands_of(page):
        for path in (each for each in words if each.startswith(("scripts/", "conf/"))):
            assert (ROOT / path).is_file()
        if words[0] == "cat":
            assert (tmp_path / words[1]).read_text()
        elif words[0] == "sbatch":
            assert yaml.safe_load(pretrain("train", *words[2:], "--cfg", "job").out)["train"]
        elif not words[0].startswith("scripts/"):  # which set up and test the checkout
            arguments = words[words.index("pretrain") + 1 :]
            if words[0] in ("accelerate", "srun") or "+hardware=gpu" in words:
                assert yaml.safe_load(pretrain(*arguments, "--cfg", "job").out)["train"]
            else:
                pretrain(*made_small(*arguments))
