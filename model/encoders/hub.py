"""Where a pretrained model's files are."""

from collections.abc import Sequence
from pathlib import Path

from ...base.errors import UserError


def model_folder(name: str, files: Sequence[str], revision: str = "main") -> Path:
    """The folder `name`, or the local copy of that Hugging Face repository. A full copy needs no network."""
    if Path(name).is_dir():
        if missing := [file for file in files if not (Path(name) / file).is_file()]:
            raise UserError(f"the model folder {name} lacks {', '.join(missing)}")
        return Path(name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        paths = [try_to_load_from_cache(name, file, revision=revision) for file in files]
        paths = [
            path if isinstance(path, str) else hf_hub_download(name, file, revision=revision)
            for file, path in zip(files, paths, strict=True)
        ]
    except (OSError, ValueError) as error:
        raise unavailable(name, error) from error
    return Path(paths[0]).parent


def unavailable(name: str, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    return UserError(f"cannot get the model {name} ({cause}); run `hf auth login`, or give a local folder instead")


def check_repository(name: str) -> None:
    """For a model whose files' names are not known."""
    from huggingface_hub import constants, model_info

    try:
        if not Path(name).exists() and not Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}").exists():
            model_info(name)
    except (OSError, ValueError) as error:
        raise unavailable(name, error) from error
