"""Where `Resources/` is: inside the package in a wheel, and beside it in a checkout and in Slicer."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
RESOURCE_DIRECTORY = _PACKAGE / "Resources" if (_PACKAGE / "Resources").is_dir() else _PACKAGE.parent / "Resources"
