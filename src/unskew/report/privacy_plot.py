"""Test scores against ε."""

from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from unskew.core.groups import grouped
from unskew.report.canvas import canvas, shortened
from unskew.report.curves import COLOURS
from unskew.report.findings import Findings
from unskew.report.privacy_price import prices_in

CAPTION = "The test score at each ε. A smaller ε is stricter. Training alone has no noise."


def score_by_epsilon(found: Findings) -> Figure:
    prices = [price for price in prices_in(found) if price.score is not None]
    epsilons = sorted({price.epsilon for price in prices})
    with canvas(3) as figure:
        axes, methods = figure.subplots(), grouped(prices, lambda price: price.method)
        for (method, own), colour in zip(methods.items(), cycle(COLOURS)):
            x, y = [price.epsilon for price in own], [price.score or 0 for price in own]
            axes.plot(x, y, marker="o", color=colour, label=shortened(method))
        for entry in found.ranking:
            if entry.role == "alone" and entry.score is not None:
                axes.axhline(entry.score, color="0.3", linestyle=":", label=entry.method)
        axes.set(xscale="log", xlabel="ε of one run", ylabel=f"test {found.lead.title}")
        axes.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
        axes.minorticks_off()
        if found.lead.is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return figure
