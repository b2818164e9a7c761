#!/usr/bin/env bash
# Installs the last commit as a new user would, four ways, each in a fresh environment outside the
# checkout, and runs the manual. Name some of the parts to run only those.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset SALVIT360_DATA PYTHONPATH
cd "$scratch"
git clone --quiet "$root" clone

demo_from() {
  python3 -m venv --clear env
  env/bin/pip install --quiet "$1"
  for model in gaze salvit360 paver; do env/bin/salvit360 demo -o "$2-$model" --model $model; done
}

for part in ${@:-wheel git notebooks clone}; do
  case $part in
    wheel)
      python3 -m pip wheel --quiet --no-deps --wheel-dir dist ./clone
      demo_from "$(ls dist/*.whl)" wheel
      env/bin/python clone/scripts/run_manual.py ;;
    git) demo_from "git+file://$root" git ;;
    notebooks)
      python3 -m venv --clear env
      (cd clone && ../env/bin/pip install --quiet ".[notebooks]" && ../env/bin/nbdev_test) ;;
    clone) make -C clone demo test ;;
    *) echo "unknown part $part; choose from wheel, git, notebooks, clone" >&2; exit 2 ;;
  esac
  echo "passed: $part"
done
