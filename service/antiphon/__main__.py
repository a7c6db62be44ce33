"""The entry point of `antiphon`, and of `python -m antiphon`."""

import signal

from antiphon.system.signals import exit_at_once, handled_by


def main() -> None:
    with handled_by(exit_at_once, signal.SIGINT):
        from antiphon.cli import main as commands
    commands.main()


if __name__ == "__main__":
    main()
