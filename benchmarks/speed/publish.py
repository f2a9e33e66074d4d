"""The results of `run.py` as text, and its place in the manual and the README."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import torch
from timing import CORES, HERE, Timing

ROOT = HERE.parents[1]
HEAD = (
    "| Workload | Contender | Turns | A round | Times the fastest peer | Of the floor | Start-up "
    "| Peak memory | Accuracy |\n|---|---" + "|--:" * 7 + "|"
)
HEADLINES = {
    "crowd": "a crowd of tiny clients",
    "silo": "a small CNN",
    "cifar-cnn": "a large CNN",
    "resnet18": "ResNet-18",
}


@dataclass(frozen=True)
class Row:
    workload: str
    contender: str
    turns: list[Timing]
    peer: str  # the fastest
    peer_turns: list[Timing]
    floor: float

    @property
    def seconds(self) -> float:
        return median(turn.round for turn in self.turns)

    @property
    def ratio(self) -> float:
        return median(turn.round for turn in self.peer_turns) / self.seconds

    def text(self) -> str:
        name = (
            f"**{self.contender}**" if self.contender in ("unskew", self.peer) else self.contender
        )
        start_up, peak = median(t.start_up for t in self.turns), max(t.peak for t in self.turns)
        return (
            f"| {self.workload} | {name} | {len(self.turns)} | {_time(self.seconds)} "
            f"| {self.ratio:.2f} | {self.floor / self.seconds:.0%} | {start_up:.1f} s "
            f"| {peak / 1e9:.2f} GB | {self.turns[0].accuracy:.1%} |"
        )


def page_text(rows: list[Row], relay: tuple[float, float] | None, rate: float, quick: bool) -> str:
    cpu = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    floors = {row.workload: f"{_time(row.floor)} for {row.workload}" for row in rows}
    text = (
        f"From `python benchmarks/speed/run.py{' --quick' * quick}` on {CORES} cores of an {cpu} "
        f"({torch.backends.cpu.get_cpu_capability()}, {rate / 1e9:.0f} GFLOP/s each), with PyTorch "
        f"{torch.__version__.partition('+')[0]}."
    )
    if floors:
        text += f" The floor is {', '.join(floors.values())}."
    if relay:
        text += (
            f" On a tenth of silo's rows, an epoch of `stratify-single` takes {_time(relay[0])}, "
            f"which is {relay[0] / relay[1]:.1f} rounds of FedAvg."
        )
    return "\n".join([HEAD, *(row.text() for row in rows), "", textwrap.fill(text, 100)])


def publish(text: str, rows: list[Row]) -> None:
    _replace(ROOT / "docs" / "performance.md", r"(?<=<!-- run.py -->\n).*?(?=\n<!-- end -->)", text)
    ours = {row.workload: row for row in rows if row.contender == "unskew"}
    bare = {row.workload: row for row in rows if row.contender == "unskew, no C compiler"}
    if not HEADLINES.keys() <= ours.keys() & bare.keys():
        return
    each = [
        f"{ours[name].ratio:.1f} for {what} ({ours[name].peer.partition(',')[0]})"
        for name, what in HEADLINES.items()
    ]
    without = [f"{bare[name].ratio:.1f}" for name in HEADLINES]
    line = (
        "- [A round is](docs/performance.md) this many times as fast as in the fastest peer: "
        f"{_listed(each)}. That needs a C compiler and x86; without, it is {_listed(without)}."
    )
    line = textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False)
    _replace(ROOT / "README.md", r"- \[A round is\].*?(?=\n- )", line)


def _replace(file: Path, pattern: str, text: str) -> None:
    changed, count = re.subn(pattern, lambda _: text, file.read_text(), count=1, flags=re.DOTALL)
    if not count:
        raise SystemExit(f"{file} has no place that matches {pattern}")
    file.write_text(changed)


def _listed(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
