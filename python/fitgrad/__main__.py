"""The `fitgrad` command."""

import os
import signal
import sys

from . import _native
from ._command import PROGRAM


def main() -> None:
    """Runs the command line, and exits with its code."""
    # The command has its own handling of Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # As with `python -m`, a module in the current folder can be named in `gym:module:ID`.
    sys.path.append(os.getcwd())
    # What a simulator prints goes to standard error in any case, and there it is not held back.
    sys.stdout = sys.stderr
    sys.exit(_native.main(sys.argv[1:], PROGRAM))


if __name__ == "__main__":
    main()
