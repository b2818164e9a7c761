#!/usr/bin/env bash
# Installs the package and its dev tools, with every requirement at its lower bound in settings.ini.
# Give it the Python of a new environment, and then run the tests there:
#   python3.12 -m venv ../lowest
#   scripts/install_lowest.sh ../lowest/bin/python && ../lowest/bin/pytest
set -euo pipefail
python=${1:?name the Python of a new environment}
root=$(cd "$(dirname "$0")/.." && pwd)
"$python" -m pip install --quiet uv  # which names a conflict at once, where pip searches for hours
pins=$(mktemp)
trap 'rm "$pins"' EXIT
sed -n '/^\[install\]/,/^\[extras\]/s/>=/==/p' "$root/settings.ini" >"$pins"
"$python" -m uv pip install --overrides "$pins" --editable "${root}[dev]"  # over the extras' bounds
