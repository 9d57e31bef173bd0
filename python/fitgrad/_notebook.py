"""A progress bar for notebooks, which show no terminal."""

import html
import sys
from typing import Any


class Bar:
    """One output of the running cell, which is drawn again in place."""

    def __init__(self, display: Any) -> None:
        self._html = display.HTML
        self._handle = display.display(self._html(""), display_id=True)

    @classmethod
    def if_in_notebook(cls) -> "Bar | None":
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        return cls(sys.modules["IPython.display"]) if hasattr(shell, "kernel") else None

    def __call__(self, spent: float | None, status: str) -> None:
        value = "" if spent is None else f" value='{min(spent, 1):.3f}'"
        self._handle.update(
            self._html(f"<progress{value}></progress> <code style='white-space:pre'>{html.escape(status)}</code>")
        )

    def close(self, status: str) -> None:
        self._handle.update(self._html(f"<code>{html.escape(status)}</code>"))
