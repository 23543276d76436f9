"""How the parts of the `softlight` command refuse a request."""

import importlib.util


class UsageError(Exception):
    """The command cannot do as asked. Its text is printed, and the exit status is 2."""


def require(*packages: str, purpose: str = "") -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise UsageError(f"{purpose}needs {' and '.join(missing)}: pip install {' '.join(missing)}")
