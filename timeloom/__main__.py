"""The `timeloom` command, and `python -m timeloom`. All is loaded where Ctrl-C can be caught."""

import sys

_OWN_HANDLERS = {"suite", "push"}  # They have more to do on SIGTERM than to clean up.


def _run() -> int:
    from timeloom.commands import cli

    return cli.main()


def main() -> None:
    try:
        from timeloom.formats.base.endings import run_to_end
    except KeyboardInterrupt:
        sys.exit(130)
    run_to_end(_run, any_stop=_OWN_HANDLERS.isdisjoint(sys.argv[1:2]))


if __name__ == "__main__":
    main()
