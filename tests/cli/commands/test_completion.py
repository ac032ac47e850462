"""The scripts, in the shells that are installed."""

import shutil
import subprocess

import pytest

from phasetop.cli.main import main

# Each prints what Tab would offer at the end of the line $1, after reading the script ./completion.
_ASK = {
    "bash": """source ./completion; read -ra COMP_WORDS <<<"$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        COMP_LINE=$1; COMP_POINT=${#1}; _shtab_phasetop; printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": "source ./completion; complete --do-complete $argv[-1] | cut -f1",
}


@pytest.mark.parametrize("shell", _ASK)
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("phasetop doc", "doctor"),
        ("phasetop --metrics-", "--metrics-path"),
        ("phasetop watch --fail", "--fail-if"),
        ("phasetop watch --engine sg", "sglang"),
        ("phasetop report nig", "night.ptr"),
        ("phasetop watch --config nig", "night.ptr"),
    ],
)
def test_tab_offers_commands_flags_choices_and_files(capsys, tmp_path, shell, line, offered):
    program = shutil.which(shell) or pytest.skip(f"{shell} is not installed")
    assert main(["completion", shell]) == 0
    (tmp_path / "completion").write_text(capsys.readouterr().out)
    (tmp_path / "night.ptr").touch()
    done = subprocess.run([program, "-c", _ASK[shell], shell, line], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == [offered]
