"""A site's models: which there are, and which are in use."""

from pathlib import Path
from typing import Literal

from ued_autotune.archive.rows import Rows
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.diagnostics.diagnoser import check_card
from ued_models import store
from ued_models.gts.model import GtsModel

type Stage = Literal["gts", "std"]


def why_unfit(site: Site, stage: str, folder: Path) -> str:
    try:
        if stage == "gts":
            GtsModel(site, folder)
        else:
            check_card(store.read_model(site, stage, folder)[0], site)
    except InputError as error:
        return str(error).partition(";")[0]
    return ""


def list_models(site: Site) -> Rows:
    rows = Rows()
    for stage in store.STAGES:
        current = store.current_folder(site, stage)
        for identity, folder in store.kept_models(site, stage).items():
            card = store.read_card(folder, stage)
            rows.append(
                {
                    "stage": stage,
                    "id": identity,
                    "current": folder == current,
                    "made": card.get("made", ""),
                    "method": "shipped"
                    if folder == store.SHIPPED
                    else card.get("method", "simulation"),
                    "refused": why_unfit(site, stage, folder),
                }
            )
    return Rows(sorted(rows, key=lambda row: (row["stage"], row["made"])))


def _check_fit(site: Site, stage: str, identity: str) -> None:
    if why := why_unfit(site, stage, store.folder_of(site, stage, identity)):
        raise InputError(f"{identity} is refused: {why}")


def use(site: Site, stage: Stage, identity: str) -> None:
    _check_fit(site, stage, identity)
    store.use_model(site, stage, identity)


def roll_back(site: Site, stage: Stage) -> None:
    """Go back to the model that was in use before the current one."""
    _check_fit(site, stage, store.previous_model(site, stage))
    store.roll_back(site, stage)
