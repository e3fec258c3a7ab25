"""Finding a Hugging Face model's files: in a folder, in the hub's cache, or else by downloading them once."""

import logging
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

from sgg.errors import UserError
from sgg.files import file_fingerprint, fingerprint, read_json

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]  # many models have both; the first that is there is taken
_IMAGE_PROCESSOR = ["preprocessor_config.json", "processor_config.json"]
_VOCABULARY = ["tokenizer.json", "vocab.txt", "merges.txt", "*.model"]

logger = logging.getLogger(__name__)


def model_folder(name: str) -> Path:
    """Find the folder of `name`: a folder itself, or `owner/model` on the hub, with an optional `@revision`.

    The network is not touched once the files are on disk.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        if lacking := _lacking(folder):
            raise UserError(f"{name} holds no {lacking}; save the model and its processor there with save_pretrained")
        return folder
    with suppress(OSError, ValueError):
        return _snapshot(name, download=False)
    try:
        return _snapshot(name, download=True)
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
        repository, _, revision = name.partition("@")
        command = f"hf download {repository}" + (f" --revision {revision}" if revision else "")
        cause = error if isinstance(error, UserError) else type(error).__name__
        raise UserError(
            f"{name} is not on disk and could not be downloaded ({cause}); "
            f"check the name, or run `{command}` with a network"
        ) from error


def pinned_name(name: str) -> str:
    """A name that will always mean the files that `name` means now: with the hub's commit, or an absolute path."""
    folder = model_folder(name)
    return str(folder.resolve()) if Path(name).expanduser().is_dir() else f"{name.partition('@')[0]}@{folder.name}"


def model_fingerprint(name: str) -> str:
    """A hash of a model's weights and settings, wherever they lie."""
    folder = model_folder(name)
    small_files = [file for pattern in _SMALL_FILES for file in sorted(folder.glob(pattern))]
    return fingerprint([file_fingerprint(file) for file in (*weight_files(folder), *small_files)])


def weight_files(folder: Path) -> list[Path]:
    for pattern in _WEIGHTS:
        if files := sorted(folder.glob(pattern)):
            return files
    return []


def _lacking(folder: Path) -> str:
    """The first part of a model that is not there. A model's own `from_pretrained` fetches no processor.

    transformers would make up for a missing vocabulary with an empty one, in which all names are alike.
    """
    if not weight_files(folder):
        return "model.safetensors"
    shards = [shard for index in folder.glob("model*.index.json") for shard in read_json(index)["weight_map"].values()]
    for name in ("config.json", *shards):
        if not (folder / name).exists():
            return name
    if "text_config" in read_json(folder / "config.json"):  # it reads both photos and text
        parts = {"image processor": _IMAGE_PROCESSOR, "tokenizer": _VOCABULARY}
    else:
        parts = {"image processor or tokenizer": [*_IMAGE_PROCESSOR, *_VOCABULARY, "tokenizer_config.json"]}
    return next((part for part, files in parts.items() if not any(any(folder.glob(file)) for file in files)), "")


def _snapshot(name: str, *, download: bool) -> Path:
    repository, _, revision = name.partition("@")
    if download:
        logger.info("downloading %s, once", name)
    for weights in _WEIGHTS:
        patterns = [*_SMALL_FILES, weights]
        folder = Path(
            snapshot_download(
                repository, revision=revision or None, allow_patterns=patterns, local_files_only=not download
            )
        )
        if weight_files(folder):
            break
    if lacking := _lacking(folder):
        raise UserError(f"it has no {lacking}")
    return folder
