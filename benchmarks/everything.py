"""Every table of docs/performance.md, in turn: python benchmarks/everything.py [--no-peers]

With the peers this takes some hours.
"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    for script in sorted(Path(__file__).parent.glob("*.py")):
        if script.stem not in ("everything", "harness"):
            print(f"\n## {script.name}", flush=True)
            subprocess.run([sys.executable, script, *sys.argv[1:]], check=True)
