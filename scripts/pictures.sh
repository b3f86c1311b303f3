#!/usr/bin/env bash
# Remake the docs' pictures with a real window and mouse, on an idle machine. Needs xdotool and ImageMagick.
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ ${1:-} != inside ]]; then
  exec xvfb-run --auto-servernum --server-args='-screen 0 1366x768x24' scripts/pictures.sh inside
fi
scratch=$(mktemp -d)
XDG_CONFIG_HOME=$scratch XDG_DATA_HOME=$scratch .venv/bin/napari-ttt &
trap 'kill $!; rm -rf "$scratch"' EXIT

frames=()
frame() { # for so many hundredths of a second, and perhaps as a still too
  local file=$scratch/${#frames[@]}.png
  sleep 1
  import -window root -crop 1014x720+352+24 +repage "$file"
  frames+=(-delay "$1" "$file")
  [[ -z ${2:-} ]] || convert "$file" -quality 85 "docs/images/$2.jpg"
}
click() { xdotool mousemove "$1" "$2" click 1; }

sleep 25
frame 150
xdotool mousemove 770 240 keydown shift click 1 keyup shift
frame 60
sleep 15
frame 200
click 1162 469 # Curtain
frame 120 adapt
xdotool mousemove 767 280 mousedown 1
for x in 748 729 710 691 748 805 843; do
  xdotool mousemove "$x" 280
  frame 35
done
xdotool mouseup 1
click 1040 362 # Shift
frame 280 shift
click 1095 362 # Context
frame 200 context
for x in 1103 1200 1298; do # along the filmstrip
  click "$x" 527
  frame 90
done
convert -loop 0 "${frames[@]}" -resize 85% +dither -layers Optimize docs/images/viewer.gif
