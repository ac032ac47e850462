#!/usr/bin/env bash
# Installs Windows Python and this checkout into the folder $1, and runs every_command.py there. Needs wine and micromamba.
set -euo pipefail
folder=$(realpath -m "$1")
here=$(dirname "$(realpath "$0")")

if [ ! -f "$folder/python/python.exe" ]; then
    micromamba create --yes --quiet --prefix "$folder/python" --platform win-64 --channel conda-forge python=3.12
    rm -f "$folder/python/DLLs/_wmi.pyd" # Wine 8 cannot load it, and Python does without
fi
rm -rf "$folder/packages" "$folder/wheels"
python3 -m pip wheel --quiet --no-deps --wheel-dir "$folder/wheels" "$here/../.."
python3 -m pip install --quiet --only-binary :all: --platform win_amd64 --python-version 3.12 \
    --target "$folder/packages" "$folder"/wheels/*.whl

export WINEPREFIX="$folder/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml="
export WINEPATH="Z:$folder/python;Z:$folder/python/Library/bin" PYTHONPATH="Z:$folder/packages"
trap 'wineserver --kill || true' EXIT
# Wine's services must not inherit the pipes below, or those never close.
mkdir -p "$WINEPREFIX"
{ wineserver --persistent && wine wineboot && wine winecfg -v win10; } </dev/null >/dev/null 2>&1
true | wine "$folder/python/python.exe" "Z:$here/every_command.py" 2>&1 | cat
