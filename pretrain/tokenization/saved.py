"""Loading a Hugging Face tokenizer, alone or with the model that it must fit."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, processors
from tokenizers.normalizers import BertNormalizer
from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizerFast, RobertaTokenizer
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from pretrain.errors import UserError, require
from pretrain.masking.documents import special_ids_of
from pretrain.model.architectures import check_vocabulary
from pretrain.model.hf_io import load_config, load_from
from pretrain.model.saved_files import find_file, model_folder, source_of
from pretrain.tokenization.casing import (
    bert_options,
    has_cased_vocabulary,
    lacks_capitals,
    lowercases,
    with_casing,
)
from pretrain.tokenization.export import keep_source_files, mark_as_changed

# For a config that names no family, or another than the tokenizer's files are of.
_BY_FILE = {"vocab.txt": BertTokenizer, "merges.txt": RobertaTokenizer}
_FILES = ("tokenizer.json", "vocab*", "*.model", "*.spm")

logger = logging.getLogger(__name__)


def config_and_tokenizer(
    name: str, lowercase: bool | None = None, as_trained: bool = False
) -> tuple[Any, Any]:
    """Load a model's config and tokenizer, and check that they fit each other."""
    config, tokenizer = load_config(name), load_tokenizer(name, lowercase, as_trained)
    check_vocabulary(len(tokenizer), name, config)
    names = tokenizer.model_input_names
    if getattr(config, "type_vocab_size", None) == 1 and "token_type_ids" in names:
        # It has no embedding for a second segment, as in a RoBERTa with BERT's tokenizer.
        names = [each for each in names if each != "token_type_ids"]
        tokenizer.model_input_names = names
    return config, tokenizer


def load_tokenizer(name: str, lowercase: bool | None = None, as_trained: bool = False) -> Any:
    """Load the tokenizer of a folder or a Hub id. `lowercase` overrides its casing.

    A vocabulary without capitals gets lower-cased text, unless its model must read `as_trained`.
    """
    loader, tokenizer = _loaded(name)
    require(
        hasattr(tokenizer, "backend_tokenizer"),
        f"The tokenizer of {name}, {type(tokenizer).__name__}, is written in Python and gives no "
        "character offsets. Only one with a fast version (tokenizer.json) can be used.",
    )
    is_berts = isinstance(tokenizer.backend_tokenizer.normalizer, BertNormalizer)
    if lowercase is None and lowercases(tokenizer) and has_cased_vocabulary(tokenizer):
        # With only a vocab.txt, transformers lower-cases whatever the vocabulary is like.
        source, revision = source_of(name)
        is_asked = not is_berts or "do_lower_case" in get_tokenizer_config(
            source, revision=revision
        )
        if is_asked:
            logger.warning(
                "The vocabulary of %s is cased, but the text is lower-cased, as its tokenizer "
                "asks. tokenizer.lowercase=false keeps its case.",
                name,
            )
        else:
            logger.info("The vocabulary of %s is cased, so the text keeps its case.", name)
            lowercase = False
    if (
        lowercase is None
        and not (as_trained or lowercases(tokenizer))
        and lacks_capitals(tokenizer)
    ):
        logger.info("The vocabulary of %s has no capitals, so the text is lower-cased.", name)
        lowercase = True
    # BERT's lower-casing also strips accents, which the words of a cased vocabulary have.
    loses_accents = is_berts and lowercase and has_cased_vocabulary(tokenizer)
    if lowercase is None or (lowercase == lowercases(tokenizer) and not loses_accents):
        return tokenizer
    changed = tokenizer
    if is_berts:  # it keeps its own class
        changed = load_from(loader, "a tokenizer", name, **bert_options(tokenizer, lowercase))
    if lowercases(changed) != lowercase:
        changed = with_casing(changed, lowercase)
    mark_as_changed(changed, tokenizer)
    return changed


def stored_tokenizer(folder: Path, origin: str | None) -> Any:
    """Load a run's tokenizer exactly as it was saved. `origin` is where the run got it from."""
    _, tokenizer = _loaded(str(folder))
    tokenizer.name_or_path = origin or ""
    return tokenizer


def _loaded(name: str) -> tuple[Any, Any]:
    """Return the class that opens it, and the tokenizer."""
    failure = None
    try:
        if _has_words(tokenizer := load_from(AutoTokenizer, "a tokenizer", name)):
            is_esm = type(tokenizer).__name__ == "EsmTokenizer"
            keep_source_files(tokenizer := _fast_esm(tokenizer) if is_esm else tokenizer, name)
            return AutoTokenizer, tokenizer
    except UserError as error:
        failure = error
    for file, loader in _BY_FILE.items():
        if "trust_remote_code" not in str(failure) and find_file(name, file):
            with suppress(UserError):
                if _has_words(tokenizer := load_from(loader, "a tokenizer", name)):
                    keep_source_files(tokenizer, name)
                    mark_as_changed(tokenizer, tokenizer)  # its config names no class that fits
                    return loader, tokenizer
    folder = model_folder(name)
    if failure and (not folder.is_dir() or any(any(folder.glob(each)) for each in _FILES)):
        raise failure
    raise UserError(
        f"{name} has no tokenizer files with a vocabulary, such as tokenizer.json or vocab.txt. "
        "Save the tokenizer that the model was trained with into its folder."
    )


def _has_words(tokenizer: Any) -> bool:
    """Return whether it has real words. Without its files, it has only special tokens."""
    special = special_ids_of(tokenizer)
    if len(tokenizer) > len(special) + 1:
        return True
    return any(n not in special and token != "▁" for token, n in tokenizer.get_vocab().items())


def _fast_esm(slow: Any) -> Any:
    """Make a fast version of ESM's tokenizer, in which each token matches anywhere."""
    vocabulary, first, last = slow.get_vocab(), slow.cls_token, slow.eos_token
    backend = Tokenizer(models.WordLevel(vocabulary, slow.unk_token))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    ordinary = sorted(vocabulary.keys() - set(slow.all_special_tokens), key=vocabulary.get)
    backend.add_tokens([AddedToken(token, normalized=False) for token in ordinary])
    backend.post_processor = processors.TemplateProcessing(
        single=[first, "$A", last],
        pair=[first, "$A", last, "$B", last],
        special_tokens=[(token, vocabulary[token]) for token in (first, last)],
    )
    roles = slow.special_tokens_map | {"sep_token": last}
    fast = PreTrainedTokenizerFast(
        tokenizer_object=backend, name_or_path=slow.name_or_path, **roles
    )
    fast.model_max_length, fast.python_version = slow.model_max_length, slow
    return fast
