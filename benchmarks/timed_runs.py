"""Time runs in a process of their own, which may import another version of masklet.

As a script it takes settings as JSON, and answers each line that names a video and a folder with seconds. It
uses only what every release has.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import masklet


class TimedRuns(subprocess.Popen[str]):
    """A CPU pipeline in another process. `source` is the `src` folder of another version to run."""

    def __init__(self, settings: dict[str, Any], source: Path | None = None) -> None:
        environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
        command = [sys.executable, "-P", __file__, json.dumps(settings)]
        super().__init__(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def seconds(self, video: Path, output: Path) -> float:
        """Run on a video, and return the time from decoding to the store and its tables."""
        assert self.stdin
        assert self.stdout
        print(json.dumps([str(video), str(output)]), file=self.stdin, flush=True)
        return float(self.stdout.readline())


def main() -> None:
    pipeline = masklet.Pipeline(device="cpu", **json.loads(sys.argv[1]))
    for video, output in map(json.loads, sys.stdin):
        start = time.perf_counter()
        pipeline.run(video, output, overlay=False, overwrite=True)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
