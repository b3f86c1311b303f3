import sys

from napari_ttt.cli import main

sys.exit(main())
