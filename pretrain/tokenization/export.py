"""Saving a tokenizer so that it gives the same ids everywhere, under transformers 4 too."""

import json
from pathlib import Path
from typing import Any

from tokenizers.models import WordPiece

from pretrain.files import read_json
from pretrain.model.saved_files import find_file
from pretrain.tokenization.casing import bert_normaliser

_CONFIG = "tokenizer_config.json"
# These describe the whole tokenizer, and not only its vocabulary, so any change outdates them.
_DESCRIPTIONS = (_CONFIG, "tokenizer.json", "added_tokens.json")
_OF_THIS_MACHINE = ("name_or_path", "is_local", "local_files_only")


def keep_source_files(tokenizer: Any, name: str) -> None:
    """Read the files that the tokenizer was loaded from, so that an export can pass them on."""
    own = getattr(tokenizer, "python_version", tokenizer).vocab_files_names.values()
    names = dict.fromkeys([*_DESCRIPTIONS, "special_tokens_map.json", *own])
    paths = {each: find_file(name, each) for each in names}
    tokenizer.source_files = {each: path.read_bytes() for each, path in paths.items() if path}


def mark_as_changed(tokenizer: Any, original: Any) -> None:
    """Let an export pass on only those of the original's files that a change leaves true."""
    files = getattr(original, "source_files", {})
    tokenizer.source_files = {name: files[name] for name in files if name not in _DESCRIPTIONS}


def save_tokenizer(folder: Path, tokenizer: Any, longest: int, has_segments: bool = True) -> None:
    """Save a tokenizer so that `truncation=True` cuts a text to the `longest` row."""
    original = getattr(tokenizer, "python_version", None)
    saved = original if original is not None and len(original) == len(tokenizer) else tokenizer
    saved.save_pretrained(folder)
    config = read_json(folder / _CONFIG)
    files = dict(getattr(tokenizer, "source_files", {}))
    if _CONFIG in files:
        config = {"tokenizer_class": config["tokenizer_class"]} | json.loads(files.pop(_CONFIG))
    else:
        config["added_tokens_decoder"] = {
            str(index): token.__getstate__() for index, token in saved.added_tokens_decoder.items()
        }
    backend = tokenizer.backend_tokenizer
    if isinstance(backend.model, WordPiece) and (normaliser := bert_normaliser(tokenizer)):
        # `BertTokenizer` reads these, and not the normaliser in tokenizer.json.
        config["do_lower_case"] = "a" in backend.normalizer.normalize_str("A")
        strips = normaliser.strip_accents
        config["strip_accents"] = normaliser.lowercase if strips is None else strips
        pieces = backend.get_vocab(with_added_tokens=False)
        lines = (f"{piece}\n" for piece in sorted(pieces, key=pieces.__getitem__))
        files.setdefault("vocab.txt", "".join(lines).encode())
    inputs = [
        each for each in tokenizer.model_input_names if has_segments or each != "token_type_ids"
    ]
    config |= {"model_max_length": longest, "model_input_names": inputs}
    written = json.dumps(_portable(config), indent=2, sort_keys=True, ensure_ascii=False)
    for name, content in (files | {_CONFIG: f"{written}\n".encode()}).items():
        (folder / name).write_bytes(content)


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    """Return a tokenizer's config without paths, and in the words that transformers 4 knows."""
    config = {
        key: value
        for key, value in config.items()
        if key not in _OF_THIS_MACHINE and not key.endswith("_file")
    }
    if config["tokenizer_class"] == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config
