import sys

import pytest

from jobs.cli import main


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `dualtrack` in this process, and returns its status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dualtrack", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run
