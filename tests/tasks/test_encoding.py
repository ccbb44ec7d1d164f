from itertools import islice

import pytest
import torch
from check_families import TOKENIZER, small_model

from pretrain.config.train import LoopSettings
from pretrain.model.inference import by_text, padded
from pretrain.runtime.distributed import start_accelerator
from pretrain.tasks.dataset import TaskDataset
from pretrain.tasks.examples import Example
from pretrain.tasks.model import TaskModel
from pretrain.training.trainer import Trainer
from tests.support import FAMILIES, family_tokenizer
from tests.tasks.support import task_of


def rows_of(name, labels, examples, tokenizer, length=64):
    examples = [Example(texts, tags, "") for texts, tags in examples]
    return list(task_of(name, labels).encode(examples, tokenizer, length))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("words", "between"), [("the baker near the bridge", " "), ("语言 模 型 。", "")]
)
def test_words_get_the_tokens_that_they_have_in_running_text(family, words, between):
    tokenizer, words = family_tokenizer(family), words.split()
    (row,) = rows_of("words", ["x"], [(words, ["x"] * len(words))], tokenizer)
    whole = tokenizer.encode(between.join(words), add_special_tokens=False)
    assert tokenizer.decode(row.input_ids[1:-1]) == tokenizer.decode(whole)
    assert row.joined.count(False) == len(words)


def test_a_long_sentence_is_divided_so_that_every_word_is_scored():
    tokenizer, labels = family_tokenizer("wordpiece"), ["B-X", "I-X", "O"]
    rows = rows_of("entities", labels, [(["baker", "the"] * 5, ["B-X", "O"] * 5)], tokenizer, 12)
    assert max(len(row.input_ids) for row in rows) <= 12
    assert [row.labels[at] for row in rows for at in row.scored_positions] == [0, 2] * 5
    assert rows[0].labels[:6].tolist() == [-100, 0, 1, 1, 1, 2]  # [CLS] b ##a ##k ##er the


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "distilbert"])
@pytest.mark.parametrize("name", ["pairs", "words"])
def test_the_quick_classifier_has_the_stock_ones_loss_and_gradients(tmp_path, family, name):
    start = small_model(family)
    for parameter in start.parameters():  # a bias of 0 would hide a mistake
        parameter.data += 0.1 * torch.randn_like(parameter)
    start.save_pretrained(tmp_path)
    pairs = [(["w1 w2 w3", "w4"], ["a"]), (["w5", "w6 w7 w8 w9 w10"], ["b"]), (["w1", "w2"], ["b"])]
    if name == "words":
        pairs = [(texts, [*labels, "a"]) for texts, labels in pairs]
    rows = rows_of(name, ["a", "b"], pairs, TOKENIZER)
    batch = padded(rows, TOKENIZER.pad_token_id)
    if family != "bert":
        batch.pop("token_type_ids", None)
    model = TaskModel(str(tmp_path), task_of(name, ["a", "b"]), dropout=0.0).eval()
    count = sum(row.label_count for row in rows)
    losses = model(batch)["loss"], count * model.hf_model(**batch).loss
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, list(model.parameters())) for x in losses))


def test_a_word_is_trained_and_scored_by_the_mean_of_its_tokens(tmp_path):
    small_model("bert").save_pretrained(tmp_path)
    (row,) = rows_of("words", ["a", "b"], [(["w1", "w2 w3 w4"], ["a", "b"])], TOKENIZER)
    model = TaskModel(str(tmp_path), task_of("words", ["a", "b"]), dropout=0.0).eval()
    (batch,) = next(TaskDataset([[row]], 0, 1, 1, 0).batches(0, 0, 1)).micro_batches.to("cpu")
    tokens = model.hf_model(batch["input_ids"]).logits[0]
    words = torch.stack([tokens[1], tokens[2:5].mean(dim=0)])
    torch.testing.assert_close(model.logits([row], 0, 1, start_accelerator("fp32")), words)
    losses = -words.log_softmax(dim=1).diagonal()
    torch.testing.assert_close(model(batch)["loss"], losses[0] + 3 * losses[1])


def test_a_sparse_gradient_moves_the_embeddings_as_a_dense_one_does(tmp_path, monkeypatch):
    small_model("bert").save_pretrained(tmp_path)
    texts = [([f"w{n} w{n % 3} w{n}" + " w9" * n], ["ab"[n % 2]]) for n in range(6)]
    dataset = TaskDataset(by_text(rows_of("sentences", ["a", "b"], texts, TOKENIZER)), 0, 3, 2, 0)
    loop = LoopSettings(steps=4, learning_rate=1e-3, max_grad_norm=1e-2)

    def trained():
        torch.manual_seed(0)
        model = TaskModel(str(tmp_path), task_of("sentences", ["a", "b"]), dropout=0.1)
        trainer = Trainer(model, loop, 0, start_accelerator("fp32"))
        results = trainer.read(list(map(trainer.step, islice(dataset.batches(0, 0, 1), 4))))
        table = model.hf_model.get_input_embeddings()
        return table.sparse, (table.weight, [each.gradient_norm for each in results])

    was_sparse, quick = trained()
    monkeypatch.setattr("pretrain.training.trainer.SparseRows", lambda *_: None)  # as on a GPU
    is_sparse, plain = trained()
    assert was_sparse and not is_sparse
    torch.testing.assert_close(quick, plain, rtol=1e-5, atol=1e-6)
