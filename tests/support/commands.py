"""Runs the command line in this process, which saves the seconds of imports that each subprocess takes."""

import sys
from subprocess import CompletedProcess
from unittest import mock

from typer.testing import CliRunner

from enginewatch.agent.cli.app import main


def run_command(*arguments):
    """Run `enginewatch` with `arguments`, and return its exit status and text as `subprocess.run` does."""
    argv, status = ["enginewatch", *map(str, arguments)], 0
    with CliRunner().isolation() as streams, mock.patch.multiple(sys, argv=argv, excepthook=sys.excepthook):
        try:
            main()
        except SystemExit as exit_request:
            status = exit_request.code or 0
        if isinstance(status, str):  # the interpreter prints this message and exits with status 1
            print(status, file=sys.stderr)
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
        return CompletedProcess(argv, status, *(stream.getvalue().decode() for stream in streams[:2]))
