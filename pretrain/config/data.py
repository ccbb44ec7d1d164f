"""The settings that say how a corpus or a task is read and tokenised."""

import io
import re
from typing import Literal, Protocol

from pretrain.errors import UserError, require
from pretrain.settings import COUNT, REAL, Range, Role, Settings, setting, settings_group

RecordFormat = Literal["jsonl", "json", "csv", "tsv", "conll", "parquet", "fasttext"]
Sources = str | list[str] | None

Holdout = Literal["grouped", "random"]

LONGEST_ROW = 8192
USUAL_WINDOWS = 256
USUAL_PIECES, MOST_WORDS = 8192, 50_000  # in a vocabulary
USUAL_PAIR_FIELD = "text_pair"
ROWS = Range(1, 10**6)
_BAD_RECORDS = Range(0, COUNT.highest)

_FORMAT = "The format of every file. `auto` goes by each file's suffix or first line."
_ENCODING = "The files' encoding, by any of Python's codec names."
_COLUMNS = "The names of the columns of a table that has no header, as in `[text,label]`."
_HEADER_LINE = "The line of a table's header, where that is ambiguous."
_PAIR_FIELD = "The field that holds a pair's second text. `null` ignores it."
_SKIP = "The most broken records to skip. They are counted and named."


class FileSettings(Protocol):
    """The settings that a corpus and a task have in common."""

    @property
    def format(self) -> str: ...
    @property
    def encoding(self) -> str: ...
    @property
    def columns(self) -> list[str] | None: ...
    @property
    def header_line(self) -> int | None: ...


def _check_file_settings(group: str, settings: FileSettings) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=settings.encoding)
    except LookupError:
        raise UserError(
            f"{group}.encoding is {settings.encoding!r}, which is not a text encoding. "
            "Try utf-8, gb18030, big5, utf-16 or cp1252."
        ) from None
    require(
        settings.format in ("auto", "csv", "tsv")
        or not (settings.header_line or (settings.columns and settings.format != "conll")),
        f"{group}.columns and {group}.header_line describe a CSV or TSV file, and {group}.format "
        f"is {settings.format}.",
    )


@settings_group
class DataSettings(Settings):
    train: Sources = setting(
        None,
        "The text to train on: a file, a folder, a pattern, an `hf:` data set or a list of them.",
        role=Role.LOCATION,
        shown_default="Python's documentation",
    )
    validation: Sources = setting(
        None,
        "The text to score. Without it, a part of `data.train` is held out.",
        None,
        Role.LOCATION,
    )
    exclude: Sources = setting(
        None, "A pattern, or a list of patterns, for files to leave out.", role=Role.LOCATION
    )
    mine_from: Sources = setting(
        None,
        "The text that phrases, collocations, similar words and random replacements come from.",
        role=Role.LOCATION,
        shown_default="data.train",
    )
    general: Sources = setting(
        None,
        "A text from outside the domain. It is scored before and after, to show what a trained "
        "model forgets.",
        role=Role.LOCATION,
    )
    validation_share: float = setting(
        0.05,
        "The share of the text that is held out, up to 100,000 tokens.",
        Range(0, 0.5, open_below=True),
    )
    holdout: Holdout = setting(
        "grouped", "`grouped` holds out all copies of a document together. `random` does not."
    )
    weights: list[float] | None = setting(
        None,
        "Each source's weight among the rows. Without weights, every token counts alike.",
        REAL._replace(open_below=True),
    )
    max_documents: int | None = setting(None, "The most documents to take from a source.", COUNT)
    deduplicate: bool = setting(False, "Keep only the first of each set of equal documents.")
    format: Literal["auto", "text", RecordFormat, "wikiextractor", "fasta"] = setting(
        "auto", _FORMAT
    )
    text_field: str = setting("text", "The field or column that holds the text.")
    pair_field: str | None = setting(USUAL_PAIR_FIELD, _PAIR_FIELD)
    encoding: str = setting("utf-8", _ENCODING)
    columns: list[str] | None = setting(None, _COLUMNS)
    header_line: int | None = setting(None, _HEADER_LINE, ROWS)
    documents: Literal["auto", "blocks", "lines"] = setting(
        "auto",
        "Whether a blank line or every line end ends a document. `auto` is `lines` for a file "
        "with almost no blank lines.",
    )
    strip_html: bool = setting(False, "Remove HTML's tags and entities.")
    skip_bad_records: int = setting(0, _SKIP, _BAD_RECORDS)
    max_length: int = setting(
        128, "The tokens in a row, and the positions of a new model.", Range(3, LONGEST_ROW)
    )
    max_unknown_share: float = setting(
        0.1, "A higher share of `[UNK]` among the tokens stops the run.", REAL, Role.ADJUSTABLE
    )
    workers: int | None = setting(
        None,
        "The processes that prepare the text.",
        Range(1, 4096),
        Role.PER_CALL,
        "a rank's cores",
    )

    def __post_init__(self) -> None:
        for name in ("train", "validation", "exclude", "mine_from", "general"):
            value = getattr(self, name)
            require(
                value is None or (value and all(value)),
                f"data.{name} is {value!r}; give a file, a folder, a pattern or a list of them.",
            )
        sources = len(self.train) if isinstance(self.train, list) else 1
        require(
            self.weights is None or len(self.weights) == sources,
            f"data.weights is {self.weights}; give a positive number for each of the {sources} "
            "sources in data.train.",
        )
        require(
            self.pair_field != self.text_field or self.pair_field == USUAL_PAIR_FIELD,
            f"data.text_field and data.pair_field are both {self.text_field!r}. Name two fields.",
        )
        _check_file_settings("data", self)

    @property
    def second_field(self) -> str | None:
        """The field of a pair's second text, unless `text_field` asks for that text alone."""
        return None if self.pair_field == self.text_field else self.pair_field

    def unused(self) -> dict[str, str]:
        reason = "data.validation is given, so nothing is held out"
        return {"data.validation_share": reason} if self.validation else {}


@settings_group
class SavedTokenizerSettings(Settings):
    lowercase: bool | None = setting(
        None, "Override whether the tokenizer lower-cases.", shown_default="the tokenizer's"
    )


@settings_group
class TokenizerSettings(SavedTokenizerSettings):
    name: str | None = setting(
        None,
        "A tokenizer's folder or Hub id. Without it, a vocabulary is trained on the text.",
        role=Role.LOCATION,
    )
    kind: Literal["auto", "wordpiece", "bpe", "characters", "words"] = setting(
        "auto",
        "The kind of vocabulary to train. `bpe` works on bytes, and `words` keeps whole what lies "
        "between spaces. `auto` is `words` for a text of numbers, and otherwise `wordpiece`.",
    )
    cased: bool = setting(False, "Keep letter case in the vocabulary that is trained.")
    vocab_size: int | None = setting(
        None,
        "The size of the vocabulary to train.",
        Range(6, 10**6),
        shown_default=f"{USUAL_PIECES:,}; for `words`, up to {MOST_WORDS:,}",
    )
    min_count: int = setting(1, "Under `words`, a rarer word becomes `[UNK]`.", COUNT)
    replace: bool = setting(
        False, "Keep the layers of `model.from_pretrained`, under a vocabulary trained on the text."
    )
    new_words: str | None = setting(
        None,
        "A file of words to add to an existing vocabulary, or how many of the corpus's to add.",
        role=Role.LOCATION,
    )

    def __post_init__(self) -> None:
        require(
            not (self.cased and self.lowercase),
            "tokenizer.cased=true and tokenizer.lowercase=true contradict each other. Set one.",
        )
        require(
            self.words_to_mine is None or 1 <= self.words_to_mine <= MOST_WORDS,
            f"tokenizer.new_words is {self.new_words}; give a file, or a number from 1 to "
            f"{MOST_WORDS:,}.",
        )

    @property
    def words_to_mine(self) -> int | None:
        """The number that `new_words` gives, unless it names a file."""
        is_number = self.new_words and re.fullmatch(r"[0-9]{1,18}", self.new_words)
        return int(str(self.new_words)) if is_number else None

    @property
    def keeps_case(self) -> bool:
        """Whether a vocabulary that is trained keeps letter case."""
        return self.cased or self.lowercase is False


REMEMBERED_FIELDS = ("text_field", "pair_field", "tokens_field")  # by a classifier, for `predict`


@settings_group
class TaskSettings(Settings):
    train: str | None = setting(
        None,
        "The labelled examples to train on: a file, a folder or an `hf:` data set.",
        role=Role.LOCATION,
    )
    validation: str | None = setting(
        None, "The examples to score.", None, Role.LOCATION, "a tenth of task.train"
    )
    test: str | None = setting(None, "A file to score once, at the end.", role=Role.LOCATION)
    holdout: Holdout = setting(
        "grouped",
        "`grouped` holds out by class, with equal texts on one side. `random` ignores both.",
    )
    unlabelled: Sources = setting(
        None,
        "A corpus to label and learn from. It is given as `data.train` is, and `data` says how "
        "to read it.",
        role=Role.LOCATION,
    )
    teacher: str | None = setting(
        None, "A classifier, or a `finetune` folder, that labels that corpus.", role=Role.LOCATION
    )
    folds: int | None = setting(
        None,
        "Cross-validate: train this many models, each without a part of the examples.",
        Range(2, 100),
    )
    kind: str = setting(
        "auto",
        "`sentences`, `tokens`, `regression` or `multi_label`. `auto` tells the first two apart.",
    )
    metric: str | None = setting(
        None,
        "The score that leads, such as `accuracy`, `f1` or `auc`.",
        shown_default="the first of the task's kind",
    )
    positive_label: str | None = setting(
        None,
        "The class that a threshold applies to.",
        role=Role.ADJUSTABLE,
        shown_default="of two, the one that means yes, or else the rarer",
    )
    format: Literal["auto", "text", RecordFormat] = setting("auto", _FORMAT)
    encoding: str = setting("utf-8", _ENCODING)
    columns: list[str] | None = setting(None, _COLUMNS)
    header_line: int | None = setting(None, _HEADER_LINE, ROWS)
    skip_bad_records: int = setting(
        0, "The most broken or unlabelled records to skip in each file.", _BAD_RECORDS
    )
    text_field: str = setting("text", "The field that holds the text.")
    pair_field: str | None = setting(USUAL_PAIR_FIELD, _PAIR_FIELD)
    label_field: str = setting("label", "The field that holds a text's label.")
    label_names: bool = setting(
        True, "Read a class's number as its name, where a Parquet file or a data set stores that."
    )
    tokens_field: str = setting("tokens", "The field that holds the words of a token task.")
    tags_field: str = setting("tags", "The field that holds the tags of a token task.")
    spans_field: str | None = setting(
        None,
        "The field that holds a text's entities as spans.",
        shown_default="the one of label, labels, entities, spans and prediction that has spans",
    )
    division: Literal["auto", "words", "digits", "characters"] = setting(
        "auto",
        "What a tagger tags: runs of letters and digits, runs of either, or single characters. "
        "`auto` takes the first that fits the training file.",
    )
    max_length: int | None = setting(
        None,
        "The most tokens in a row.",
        Range(5, LONGEST_ROW),
        shown_default="the model's, up to 512",
    )
    max_windows: int | None = setting(
        None,
        "The most rows that a long text is divided among. What they cannot hold is cut.",
        Range(1, 100_000),
        shown_default=f"{USUAL_WINDOWS}; in predict, as the model was trained",
    )

    def __post_init__(self) -> None:
        _check_file_settings("task", self)
        require(
            self.unlabelled is None or (self.unlabelled and all(self.unlabelled)),
            f"task.unlabelled is {self.unlabelled!r}; give a file, a folder, a pattern or a list.",
        )
        require(
            self.unlabelled or not self.teacher,
            "task.teacher needs a corpus to label. Give one with task.unlabelled.",
        )
        for split in ("validation", "test"):
            require(self.train or not getattr(self, split), f"task.{split} needs a task.train.")
