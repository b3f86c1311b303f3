#!/usr/bin/env bash
# Remake the README's picture with a real window and mouse. Needs xdotool and ImageMagick.
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ ${1:-} != inside ]]; then
  exec xvfb-run --auto-servernum --server-args='-screen 0 1366x768x24' scripts/screenshot.sh inside
fi
.venv/bin/napari-ttt &
trap 'kill $!' EXIT
sleep 20
xdotool mousemove 770 240 keydown shift click 1 keyup shift
sleep 15
xdotool mousemove 790 235
sleep 1
import -window root docs/images/viewer.png
