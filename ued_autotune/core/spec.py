"""The base of every section of a site file."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from ued_autotune.core.errors import unknown_name


class Spec(BaseModel):
    """An immutable description in which a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown_name("key", key, cls.model_fields))
        return given

    def fingerprint(self) -> str:
        """Equal for equal descriptions, wherever their files lie. Defaults do not count."""

        def contents(path: Path) -> str:
            return hashlib.sha256(path.read_bytes()).hexdigest()

        text = json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True, default=contents)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def _beside_site_file(path: Path, info: ValidationInfo) -> Path:
    path = (info.context or {}).get("folder", Path()) / path.expanduser()
    if not path.is_file():
        raise ValueError(f"no such file: {path}")
    return path.resolve()


SiteFile = Annotated[Path, AfterValidator(_beside_site_file)]
