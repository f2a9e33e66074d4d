"""Runs in a process of its own, and forks a child to be killed for each case on standard input.

Forking after the imports saves seconds a case.
"""

import json
import os
import signal
import sys
from itertools import count

import unskew
from unskew.core.store import Store
from unskew.executors import journal
from unskew.executors.batched.replay import replayer
from unskew.report import pages
from unskew.runs.files.metrics import MetricsLog


def die_at(owner, name, call):
    original, calls = getattr(owner, name), count(1)

    def fatal(*args, **kwargs):
        result = original(*args, **kwargs)
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, fatal)


def doomed(case):
    pages._sections = lambda runs: []
    if case["moment"] == "after a round":
        die_at(MetricsLog, "add", case["call"])
    elif case["moment"] == "while writing":
        die_at(Store, "_write", case["call"])
    else:
        journal.INTERVAL_SECONDS = journal.SLICE_SECONDS = journal.WORK_PER_SAVING = 0
        replayer.MOST_STEPS_AT_ONCE = 1
        die_at(journal, "write_atomic", case["call"])
    unskew.run(**case["options"], quiet=True)


if __name__ == "__main__":
    assert callable(unskew.run)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            doomed(json.loads(line))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
