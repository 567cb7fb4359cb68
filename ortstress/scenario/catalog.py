"""The scenarios that come with ortstress. `--help` lists them, so this imports little."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def bundled_scenarios() -> dict[str, Path]:
    # The second place is a checkout's.
    folder = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "scenarios"
    return {str(path.relative_to(folder).with_suffix("")): path for path in sorted(folder.rglob("*.yaml"))}
