#!/usr/bin/env bash
# Install from a built wheel and from a git URL (the last commit), and use each copy outside the checkout.
# Run ./run test first: the copies borrow its dependencies.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
screen=()
[[ -n ${DISPLAY:-} || $OSTYPE != linux* ]] || screen=(xvfb-run --auto-servernum --server-args='-screen 0 1600x1000x24')

"$python" -m build --outdir dist "$root" >build.log 2>&1 || { cat build.log; exit 1; }
dependencies=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
for source in dist/*.whl "git+file://$root"; do
  rm -rf venv results
  "$python" -m venv --without-pip venv
  "$python" -m pip --python venv/bin/python install --quiet --no-deps "$source"
  echo "$dependencies" >"$(echo venv/lib/python*/site-packages)/dependencies.pth"
  ${screen[@]+"${screen[@]}"} venv/bin/python "$root/scripts/use_installed.py"
  echo "Works when installed from $source"
done
