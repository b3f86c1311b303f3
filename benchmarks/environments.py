"""An environment for each peer. Its own packages come first and ours fill in, so that all run the same PyTorch."""

import subprocess
import sysconfig
import venv
from pathlib import Path

PEERS = Path(__file__).parent / "peers"


def python_for(peer, work):
    folder = work / "environments" / peer
    python, link = folder / "bin/python", Path(sysconfig.get_path("purelib", vars={"base": folder}), "ours.pth")
    if not link.exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--no-deps", "-r", PEERS / f"requirements/{peer}.txt"], check=True
        )
        link.write_text(sysconfig.get_path("purelib"))
    return python
