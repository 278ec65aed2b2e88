"""Generates the package's types from the OpenAPI document, at every build."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OPTIONS = [
    "--input-file-type=openapi",
    "--output-model-type=typing.TypedDict",
    "--target-python-version=3.11",
    "--enum-field-as-literal=all",
    "--use-schema-description",
    "--use-field-description",
    "--disable-timestamp",
    "--formatters=builtin",
]


class GenerateModels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # A source distribution has the types already, and no document.
        if (root / "PKG-INFO").exists():
            return
        paths = [f"--input={root / '../../api/openapi.yaml'}", f"--output={root / 'src/tidepool/models.py'}"]
        subprocess.run([sys.executable, "-m", "datamodel_code_generator", *paths, *OPTIONS], check=True)
