"""A model on disk: `<stage>.safetensors` for the weights, and the card `<stage>.json` beside it."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from ued_autotune.core.errors import InputError, check_version
from ued_autotune.core.files import read_text, whole_file
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array

MODEL_FORMAT = 1
SHIPPED = Path(__file__).with_name("weights")


def save_model(
    folder: Path, stage: str, arrays: dict[str, Array], card: dict[str, Any]
) -> dict[str, Any]:
    weights = safetensors.numpy.save(arrays)
    card = {"version": MODEL_FORMAT, "stage": stage, "id": _identity(weights), **card}
    folder.mkdir(parents=True, exist_ok=True)
    with (
        whole_file(folder / f"{stage}.json") as card_path,
        whole_file(folder / f"{stage}.safetensors") as weights_path,
    ):
        weights_path.write_bytes(weights)
        card_path.write_text(json.dumps(card, indent=1) + "\n")
    return card


def _card_path(site: Site, stage: str) -> Path:
    """In the site's `models` folder if it has this stage, else as shipped."""
    if site.models and not site.models.is_dir():
        raise InputError(f"the site's models folder {site.models} does not exist")
    own = site.models and site.models / f"{stage}.json"
    return own if own and own.exists() else SHIPPED / f"{stage}.json"


def model_stamp(site: Site, stage: str) -> int:
    """Changes when the site's model for this stage does."""
    return _card_path(site, stage).stat().st_mtime_ns


def read_model(site: Site, stage: str) -> tuple[dict[str, Any], dict[str, Array]]:
    path = _card_path(site, stage)
    try:
        card = dict(json.loads(read_text(path)))
        check_version(path, "model", card.get("version"), MODEL_FORMAT)
        weights = path.with_suffix(".safetensors").read_bytes()
        if _identity(weights) != card.get("id"):
            raise InputError(f"{path}: the weights beside it are not the ones that it describes")
        return card, safetensors.numpy.load(weights)
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot load this model: {error}") from None


def _identity(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()[:12]
