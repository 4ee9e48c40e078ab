"""Turns a PyTorch module into Plait's graph. docs/models.md describes the steps."""

from plait.importing.examples import Length
from plait.importing.importer import Imported, import_model

__all__ = ["Imported", "Length", "import_model"]
