"""The wall time and peak memory of the whole `unskew diagnose` command on Fashion-MNIST.

Usage: python scale.py [CLIENTS ...]
"""

import os
import subprocess
import sys
import tempfile
import time

for clients in sys.argv[1:] or ["100", "1000"]:
    with tempfile.TemporaryDirectory() as out:
        options = ["--data", "fashion-mnist", "--clients", clients, "--out", out, "--quiet"]
        began = time.perf_counter()
        command = [sys.executable, "-m", "unskew", "diagnose", *options]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        seconds, peak = time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9
        print(f"{clients} clients: {seconds:.1f} s, {peak:.2f} GB at the peak", flush=True)
