"""A model on disk: `<stage>.safetensors` for the weights, and the card `<stage>.json` beside it.

A site's folder of models holds the ones that were put there by hand or by `train`, every retrained
one under `<stage>/<id>/`, and `<stage>.used`: the ids that were put to use, the current one last.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from ued_autotune.archive.site_data import data_folder
from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.files import read_json, read_text, whole_file, write_json
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array

MODEL_FORMAT = 2
SHIPPED = Path(__file__).with_name("weights")
_AS_SHIPPED = "shipped"  # in the place of its id, which another release changes
STAGES = ("gts", "std")


def save_model(
    folder: Path, stage: str, arrays: dict[str, Array], card: dict[str, Any]
) -> dict[str, Any]:
    weights = safetensors.numpy.save(arrays)
    made = datetime.now(UTC).isoformat(timespec="seconds")
    card = card | {"version": MODEL_FORMAT, "stage": stage, "id": _identity(weights), "made": made}
    folder.mkdir(parents=True, exist_ok=True)
    with whole_file(folder / f"{stage}.safetensors") as path:
        path.write_bytes(weights)
    write_json(folder / f"{stage}.json", card)
    (folder / f"{stage}.used").unlink(missing_ok=True)  # a model put here is meant to be used
    return card


def models_folder(site: Site) -> Path:
    if site.models and not site.models.is_dir():
        raise InputError(f"the site's models folder {site.models} does not exist")
    return site.models or data_folder(site) / "models"


def kept_models(site: Site, stage: str) -> dict[str, Path]:
    """The folder of every model that the site has for this stage, by id."""
    own = models_folder(site)
    cards = [
        SHIPPED / f"{stage}.json",
        *own.glob(f"{stage}.json"),
        *own.glob(f"{stage}/*/{stage}.json"),
    ]
    return {read_card(path.parent, stage)["id"]: path.parent for path in cards}


def current_folder(site: Site, stage: str) -> Path:
    own = models_folder(site)
    if used := _used(own, stage):
        return folder_of(site, stage, used[-1])
    return own if (own / f"{stage}.json").exists() else SHIPPED


def folder_of(site: Site, stage: str, identity: str) -> Path:
    if identity == _AS_SHIPPED:
        return SHIPPED
    kept = kept_models(site, stage)
    if identity not in kept:
        raise InputError(unknown_name(f"{stage} model", identity, kept))
    return kept[identity]


def _used(own: Path, stage: str) -> list[str]:
    path = own / f"{stage}.used"
    return read_text(path).split() if path.exists() else []


def _write_used(own: Path, stage: str, identities: list[str]) -> None:
    own.mkdir(parents=True, exist_ok=True)
    with whole_file(own / f"{stage}.used") as path:
        path.write_text("".join(f"{each}\n" for each in identities))


def keep_model(site: Site, stage: str, folder: Path) -> Path:
    """Copy a new model among the site's, without putting it to use."""
    kept = models_folder(site) / stage / read_card(folder, stage)["id"]
    kept.mkdir(parents=True, exist_ok=True)
    for path in sorted(folder.glob(f"{stage}.*"), key=lambda each: each.suffix == ".json"):
        with whole_file(kept / path.name) as partial:
            shutil.copyfile(path, partial)
    return kept


def use_model(site: Site, stage: str, identity: str) -> None:
    def name(folder: Path) -> str:
        return _AS_SHIPPED if folder == SHIPPED else str(read_card(folder, stage)["id"])

    own, chosen = models_folder(site), name(folder_of(site, stage, identity))
    used = _used(own, stage) or [name(current_folder(site, stage))]
    _write_used(own, stage, used + [chosen] * (used[-1] != chosen))


def previous_model(site: Site, stage: str) -> str:
    used = _used(models_folder(site), stage)
    if len(used) < 2:
        raise InputError(f"no {stage} model was in use before the current one")
    return used[-2]


def roll_back(site: Site, stage: str) -> None:
    folder_of(site, stage, previous_model(site, stage))
    _write_used(models_folder(site), stage, _used(models_folder(site), stage)[:-1])


def model_stamp(site: Site, stage: str) -> list[tuple[Path, int]]:
    """Changes when the site's model for this stage does. It is cheap enough to ask for each frame."""
    own = models_folder(site)
    paths = own / f"{stage}.used", own / f"{stage}.json"
    return [(path, path.stat().st_mtime_ns) for path in paths if path.exists()]


def read_card(folder: Path, stage: str) -> dict[str, Any]:
    card = read_json(folder / f"{stage}.json", "model", MODEL_FORMAT)
    if not isinstance(card.get("id"), str):
        raise InputError(f"{folder / stage}.json: damaged: it has no id")
    return card


@contextmanager
def whole_card(card: dict[str, Any]) -> Iterator[None]:
    """For a block that takes its facts from a card."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the card of the model {card['id']} is damaged: {error!r}") from None


def read_model(
    site: Site, stage: str, folder: Path | None = None
) -> tuple[dict[str, Any], dict[str, Array]]:
    return read_model_in(folder or current_folder(site, stage), stage)


def read_model_in(folder: Path, stage: str) -> tuple[dict[str, Any], dict[str, Array]]:
    card, path = read_card(folder, stage), folder / f"{stage}.safetensors"
    try:
        weights = path.read_bytes()
        if _identity(weights) != card.get("id"):
            raise InputError(f"{path}: these weights are not the ones that their card describes")
        return card, safetensors.numpy.load(weights)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot load this model: {error}") from None


def _identity(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()[:12]
