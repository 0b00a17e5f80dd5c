"""The ``torchfuse`` command. torch is imported only once the arguments have parsed."""

import sys
from collections.abc import Sequence

from torchfuse.cli._parser import build


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 when all is done, 1 when some files were not, and 2 when nothing could start."""
    args = build().parse_args(argv)
    try:
        from torchfuse.cli import _commands

        return int(getattr(_commands, args.command)(args))
    except (OSError, ValueError, ModuleNotFoundError) as error:
        print(f"torchfuse: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("torchfuse: interrupted. Every file that was written is whole.", file=sys.stderr)
        return 130
