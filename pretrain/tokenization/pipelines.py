"""The normaliser and the rest of a trained tokenizer, around its vocabulary.

All of it is saved in `tokenizer.json`, so plain transformers reads text as training did.
"""

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import BertTokenizer, PreTrainedTokenizerFast

ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
SPECIAL_TOKENS = list(ROLES.values())
# WordPiece takes cubic time in a word's length, so it matches a longer one part by part.
LONGEST_WORD = 100

# Control codes, soft hyphens, byte-order marks and marks of direction. The zero-width joiners are
# not among them: they spell words in Persian and in Indic scripts.
_INVISIBLE = (
    r"[\x00-\x08\x0e-\x1f\x7f\u0080-\u0084\u0086-\u009f"
    r"\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
_IN_A_WORD = r"[^\s\p{P}$+<=>^`|~]"  # all but spaces and BERT's punctuation


def wordpiece(tokens: list[str], cased: bool, to_train: bool = False) -> Tokenizer:
    """Make BERT's tokenizer, but one that keeps accents, combining marks and long words."""
    model = models.WordPiece(
        _numbered(tokens), unk_token=ROLES["unk_token"], max_input_chars_per_word=LONGEST_WORD + 2
    )
    backend = Tokenizer(model)
    bert = normalizers.BertNormalizer(clean_text=False, strip_accents=False, lowercase=not cased)
    steps: list[Any] = [bert]
    if not to_train:
        # Each later part of a long word gets the `##` of a continuing piece. The text's own `#`
        # is set apart first, so that it cannot be taken for one.
        part_end = Regex(rf"{_IN_A_WORD}{{{LONGEST_WORD}}}\K(?={_IN_A_WORD})")
        steps += [normalizers.Replace("#", "# "), normalizers.Replace(part_end, " ##")]
    backend.normalizer = _normaliser(*steps)
    word = rf"{'' if to_train else '(?:##)?'}{_IN_A_WORD}{{1,{LONGEST_WORD}}}|\S"
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(word), "removed", invert=True)
    backend.decoder = decoders.WordPiece()
    return backend


def characters(tokens: list[str], cased: bool) -> Tokenizer:
    """Make a BPE without merges. Any run of spaces and line ends is one space."""
    backend = Tokenizer(models.BPE(_numbered(tokens), [], unk_token=ROLES["unk_token"]))
    spaces = normalizers.Replace(Regex(r"\s+"), " ")
    backend.normalizer = _normaliser(spaces, *([] if cased else [normalizers.Lowercase()]))
    backend.decoder = decoders.Fuse()
    return backend


def words(tokens: list[str], cased: bool) -> Tokenizer:
    """Make a tokenizer that takes whatever lies between spaces for one token."""
    backend = Tokenizer(models.WordLevel(_numbered(tokens), unk_token=ROLES["unk_token"]))
    backend.normalizer = _normaliser(*([] if cased else [normalizers.Lowercase()]))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return backend


def has_whole_words(tokenizer: Any) -> bool:
    """Return whether a tokenizer is like those of `words`. ESM's has no normaliser."""
    backend = tokenizer.backend_tokenizer
    return isinstance(backend.model, models.WordLevel) and backend.normalizer is not None


def for_transformers(backend: Tokenizer) -> Any:
    """Wrap a tokenizer. A `BertTokenizer` would put its own normaliser back when loaded."""
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, SPECIAL_TOKENS.index(token)) for token in ("[CLS]", "[SEP]")],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=BertTokenizer.model_input_names, **ROLES
    )


def _numbered(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def _normaliser(*steps: Any) -> Any:
    return normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace(Regex(_INVISIBLE), ""), *steps]
    )
