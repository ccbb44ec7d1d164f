import json
import re
import shutil
import signal

import pytest
from ranks import Job
from safetensors.torch import load_file, save_file

from pretrain.comparison import pool
from tests.support import resolved, series, story, summary, weights
from tests.tasks.support import task_folder
from tests.training.test_tracking import read_records

BRIEF = ["finetune.steps=2", "finetune.repeats=1", "finetune.probe=false"]


def compared(folder):
    results = json.loads((folder / "results.json").read_text())
    return {(result["experiment"], result["seed"]): result for result in results}


@pytest.mark.slow
def test_a_strategy_equals_itself_on_other_seeds_and_a_crippled_one_is_found(
    pretrain, small, tmp_path
):
    again = "dynamic seed=100 run.name=again"
    crippled = "dynamic masking.rate=1 run.name=<i>crippled"  # it sees no context
    arguments = [*small, "recipe=classic", "train.steps=100", "train.log_every=50", "run.dir=out"]
    shown = pretrain("compare", f"experiments=[dynamic,{again},{crippled}]", *arguments).out

    found = summary(tmp_path / "out")
    assert len(found) == 3
    for by_name in found.values():
        assert by_name["again"]["verdict"] == "no clear difference"
        assert by_name["again"]["difference"] != 0
    assert found["Loss under token masks"]["<i>crippled"]["verdict"] == "worse"
    assert " ".join(shown.split()).startswith("Which to use Only a task can say")
    assert "worse" not in shown and "Verdict" not in shown
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;i&gt;crippled" in page and "<i>crippled" not in page and "Verdict" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}


@pytest.mark.slow
def test_runs_are_alike_in_weights_and_tokens_and_only_masked_lms_are_ranked_by_loss(
    pretrain, small, tmp_path
):
    task_folder(tmp_path / "places")
    arguments = [*small, "seeds=[3]", "tasks=[places]", *BRIEF, "run.dir=out"]
    frozen = ["train.learning_rate=0", "train.steps=20", "wandb.mode=offline"]
    frozen.append("recipe=classic")  # under which the control starts as the others do
    shown = pretrain("compare", "experiments=[roberta,xlnet,bert]", *arguments, *frozen).out

    results = {name: result for (name, _), result in compared(tmp_path / "out").items()}
    assert list(results) == ["roberta", "xlnet", "bert", "no pretraining"]
    encoders = {weights(tmp_path / "out" / each["folder"])[-1] for each in results.values()}
    assert len(encoders) == 1
    assert results["bert"]["steps"] > 20
    assert results["bert"]["tokens"] == pytest.approx(results["roberta"]["tokens"], rel=0.05)
    found = summary(tmp_path / "out")
    assert list(found["places accuracy"]) == list(results)
    assert list(found["Loss under span masks"]) == ["roberta", "bert"]
    assert "no masked-LM loss" in shown
    records = list(tmp_path.glob("out/**/run-*.wandb"))
    assert len(records) == 4  # three runs and the report
    assert {group_of(record) for record in records} == {"out"}


@pytest.mark.slow
def test_a_task_gives_the_primary_measure_beside_baselines_and_a_reference(
    pretrain, small, trained, tmp_path
):
    task_folder(tmp_path / "places")
    asked = ["compare", f"experiments=[ngram,{trained} run.name=[b]theirs]", *small, "seeds=[0,1]"]
    asked += ["tasks=[places]", "finetune.steps=3", "finetune.few_labels=20", "run.dir=out"]
    told = pretrain(*asked, "train.dry_run=true", forecast=True).err
    assert "places is too small to tell entries apart" in told and "Forecast       about" in told
    assert not (tmp_path / "out").exists()

    shown = pretrain(*asked, "finetune.repeats=2").out
    assert shown.index("no better than always predicting") < shown.index("Did pretraining help?")
    assert shown.index("Did pretraining help?") < shown.index("TF-IDF") < shown.index("decides")
    found, results = summary(tmp_path / "out"), compared(tmp_path / "out")
    ways = ["places accuracy", "places accuracy, 20 labels", "places accuracy, linear probe"]
    assert list(found)[:4] == ["Task mean", *ways]
    assert found["Task mean"] == found["places accuracy"]
    assert list(found["Task mean"]) == ["ngram", "[b]theirs", "no pretraining"]
    assert list(found["Loss under token masks"]) == ["ngram"] and "[b]theirs" in shown
    scores = results["ngram", 0]["tasks"]["places"]
    assert scores["accuracy"] == pytest.approx(sum(scores["repeats"]) / 2)
    assert scores["probe"]["accuracy"] > 0.8 and scores["tf_idf_accuracy"] == 1
    tunes = sorted((tmp_path / "out" / results["ngram", 0]["folder"]).glob("task-*"))
    assert sorted(summary(each)["train_examples"] for each in tunes) == [20, 120, 120]
    assert len({series(each, "train/loss")[3] for each in tunes}) == 3
    # The reference is the very model that the entry trains on seed 0.
    assert results["[b]theirs", 0]["tasks"] == results["ngram", 0]["tasks"]


@pytest.mark.slow
def test_a_tagger_is_fine_tuned_in_smaller_batches_than_a_classifier(pretrain, small, tmp_path):
    task_folder(tmp_path / "places")
    task_folder(tmp_path / "names", "entities")
    asked = [*small, "seeds=[0]", "tasks=[places,names]", "finetune.epochs=1", *BRIEF[1:]]
    pretrain("compare", "experiments=[ngram]", *asked, "run.dir=out")
    tunes = map(summary, tmp_path.glob("out/*/task-*"))
    assert {(each["task"], each["steps"]) for each in tunes} == {("sentences", 8), ("entities", 15)}


@pytest.mark.slow
def test_the_control_has_nothing_from_the_text(pretrain, small, tmp_path):
    task_folder(tmp_path / "places")
    asked = [*small, "seeds=[0]", "tasks=[places]", *BRIEF, "run.dir=out"]
    pretrain("compare", "experiments=[ngram]", *asked)
    stock = ["recipe=classic", "model.initialisation=stock", "train.learning_rate=0"]
    pretrain("train", *small, *stock, "run.dir=random")
    control = tmp_path / "out" / compared(tmp_path / "out")["no pretraining", 0]["folder"]
    assert weights(control) == weights(tmp_path / "random")


def group_of(path):
    return next(r.run.run_group for r in read_records(path.parent) if r.HasField("run"))


@pytest.mark.slow
def test_finished_runs_are_kept_and_a_failed_one_loses_nothing(pretrain, small, tmp_path):
    arguments = ["compare", *small, "seeds=[0]"]
    pretrain(*arguments, "experiments=[ngram]")
    (folder,) = tmp_path.glob("runs/*")
    before = {path: path.stat().st_mtime_ns for path in folder.glob("*/**/summary.json")}
    assert len(before) == 2  # of its training and its evaluation

    relabelled, diverging = "ngram run.name=first", "dynamic train.learning_rate=1e30"
    outcome = pretrain(*arguments, f"experiments=[{relabelled},{diverging},span]", fails=True)
    assert "1 of the 3 runs failed" in outcome.err
    assert before == {path: path.stat().st_mtime_ns for path in before}
    results = compared(folder)
    assert "not finite" in results[diverging, 0]["error"]
    assert results["first", 0]["eval_loss"] != results["span", 0]["eval_loss"]
    assert len(list(folder.glob("*-seed0-*"))) == 3


@pytest.mark.slow
def test_a_starting_model_that_has_changed_is_not_taken_for_the_old_one(pretrain, small, tmp_path):
    losses = []
    for seed in (0, 1):
        pretrain("train", *small, f"seed={seed}", f"run.dir=start{seed}")
        (tmp_path / "start").unlink(missing_ok=True)
        (tmp_path / "start").symlink_to(f"start{seed}")
        arguments = [*small, "model.from_pretrained=start", "seeds=[0]", "run.dir=out"]
        pretrain("compare", "experiments=[ngram]", *arguments)
        results = compared(tmp_path / "out")
        assert results["no further pretraining", 0]["eval_loss"] == pytest.approx(
            summary(tmp_path / f"start{seed}")["eval_loss"], abs=1e-5
        )
        losses.append(results["ngram", 0]["eval_loss"])
    assert losses[0] != losses[1]


@pytest.mark.slow
def test_a_stopped_comparison_saves_its_runs_and_leaves_no_process(small, tmp_path):
    arguments = ["compare", "experiments=[ngram]", *small, "train.steps=100000", "run.dir=out"]
    with Job([*arguments, "jobs=1"], tmp_path) as job:
        assert job.wait_until(lambda: list(tmp_path.glob("out/*/metrics.jsonl"))), job.output
        job.processes[0].terminate()
        assert job.wait() == [128 + signal.SIGTERM], job.output
    assert len(list(tmp_path.glob("out/*/checkpoints/step-*/progress.json"))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs something to compare"),
        (["experiments=[ngram,spanbret]"], "Try spanbert"),
        (["experiments=[roberta,dynamic]"], "have the same settings"),
        (["experiments=[ngram,bert]", "objective=mlm", "masking=span"], "have the same settings"),
        (["experiments=[ngram,dynamic tokenizer.vocab_size=99]"], "all experiments share"),
        (["experiments=[ngram,dynamic train.eval_rows=9]"], "all experiments share"),
        (["experiments=[bert ngram]"], "chooses its experiment twice"),
        (["experiments=[ngram]", "train.stop_after=5"], "finished runs only"),
        (["experiments=[ngram]", "seed=1"], "takes several seeds"),
        (["experiments=[ngram]", "seeds=[1,1]"], "give different seeds"),
        (["experiments=[ngram]", "tasks=[missing]"], "no folder missing"),
        (["experiments=[./model,ngram]"], "must be pretrained here"),
        (["experiments=[ngram,./model]"], "only a task can compare it"),
        (["experiments=[ngram,./model train.steps=5]"], "takes only a run.name"),
        (["experiments=[ngram,ngram model.from_pretrained=a/b]"], "as a reference"),
    ],
)
def test_an_unfair_or_mistyped_comparison_is_refused_at_once(
    pretrain, tmp_path, arguments, message
):
    assert message in pretrain("compare", *arguments, fails=True).err
    assert not list(tmp_path.iterdir())


def planned(*arguments):
    """Return the folder and each entry's recipe."""
    job = resolved("compare", *arguments)[1]
    return job.settings.run.dir, [each.recipe.name for each in job.entries.experiments.values()]


def test_entries_have_the_default_recipe_unless_they_name_one():
    modern = "ngram model.architecture=modernbert"
    assert planned(f"experiments=[{modern},ngram]")[1] == ["transfer", "transfer"]
    assert planned(f"experiments=[ngram,{modern} recipe=classic]")[1] == ["transfer", "classic"]


@pytest.mark.parametrize("is_continued", [False, True])
@pytest.mark.parametrize("first", ["ngram", "ngram recipe=classic", "ngram,ngram recipe=classic"])
def test_entries_of_two_recipes_keep_their_settings_whatever_the_folder_has_stored(
    trained, tmp_path, first, is_continued
):
    config = json.loads((trained / "model/config.json").read_text())
    del config["pretraining"]  # as in a model from elsewhere, which is averaged with its start
    (trained / "model/config.json").write_text(json.dumps(config))
    asked = [f"run.dir={tmp_path}/out", *([f"model.from_pretrained={trained}"] * is_continued)]

    def entries(listed):
        return resolved("compare", f"experiments=[{listed}]", *asked)[1].entries

    fresh, record = entries("ngram,ngram recipe=classic").experiments, entries(first).record
    shutil.copytree(trained, tmp_path / "out/ngram")  # without a run, the record would not be read
    (tmp_path / "out/job.json").write_text(json.dumps(record.as_json()))
    assert entries("ngram,ngram recipe=classic").experiments == fresh


def test_an_entry_has_its_own_default_rate_whatever_else_is_listed():
    entries = resolved("compare", "experiments=[ngram,span]", "recipe=classic")[1].entries
    assert [each.train.learning_rate for each in entries.experiments.values()] == [3e-3, 1e-3]
    assert entries.record.settings["learning_rates"] == {"ngram": 3e-3, "span": 1e-3}


def test_under_the_default_recipe_all_maskings_have_one_rate():
    entries = resolved("compare", "experiments=[ngram,span,whole_word,pmi]")[1].entries
    assert {each.train.learning_rate for each in entries.experiments.values()} == {3e-3}


@pytest.mark.parametrize("recipe", ["classic", "transfer"])
def test_a_setting_typed_over_the_recipe_gets_another_folder(recipe):
    optimiser = {"classic": "muon", "transfer": "adamw"}[recipe]
    changes = ["jobs=1", f"train.optimiser={optimiser}", "objective.auxiliary.bag_of_words=0.5"]
    folders = {planned("experiments=[ngram]", f"recipe={recipe}", each)[0] for each in changes}
    assert len(folders) == len(changes)


@pytest.mark.slow
def test_the_control_keeps_a_published_pooler_that_the_entries_keep(
    pretrain, small, trained, tmp_path
):
    config = json.loads((trained / "model/config.json").read_text())
    del config["pretraining"]  # as in a model from elsewhere
    (trained / "model/config.json").write_text(json.dumps(config))
    asked = [*small, f"model.from_pretrained={trained}", "seeds=[0]", "run.dir=out"]
    pretrain("compare", "experiments=[ngram]", "recipe=transfer", *asked)
    control = tmp_path / "out" / compared(tmp_path / "out")["no further pretraining", 0]["folder"]
    theirs, ours = (load_file(run / "model/model.safetensors") for run in (trained, control))
    assert ours["bert.pooler.dense.weight"].equal(theirs["bert.pooler.dense.weight"])


@pytest.mark.slow
def test_borrowed_embeddings_that_have_changed_are_not_taken_for_the_old_ones(
    pretrain, small, trained, tmp_path
):
    asked = [*small, f"model.embeddings_from={trained}", "seeds=[0]", "run.dir=out"]
    pretrain("compare", "experiments=[ngram]", *asked)
    tensors = load_file(path := trained / "model/model.safetensors")
    save_file({name: -tensor for name, tensor in tensors.items()}, path, {"format": "pt"})
    pretrain("compare", "experiments=[ngram]", *asked)
    assert len(list(tmp_path.glob("out/ngram-seed0-*"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stops"), [("text/a.txt", True), ("text/new.txt", True), ("text/a.txt", False)]
)
def test_all_trials_get_one_text(pretrain, small, tmp_path, monkeypatch, name, stops):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/a.txt").write_text(story(60))
    start = pool._Worker

    def change_before_the_second(trial, *rest):
        if trial.seed == 1:
            with (tmp_path / name).open("a") as file:
                file.write("A late addition.\n" * stops)
            (tmp_path / name).touch()
        return start(trial, *rest)

    monkeypatch.setattr(pool, "_Worker", change_before_the_second)
    asked = [*small, "data.train=text", "train.steps=1", "seeds=[0,1]", "jobs=1", "run.dir=out"]
    told = pretrain("compare", "experiments=[ngram]", *asked, fails=stops).err
    assert (f"Error: {name} changed" in told) == stops
    assert len(list(tmp_path.glob("out/*/model"))) == 2 - stops
    assert (tmp_path / "out/summary.json").exists() != stops
