"""What a site's operator allows. The coordinator's words only ever choose among these."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unskew.core import extras, plugins
from unskew.core.errors import InputError, Refusal, listed, unknown
from unskew.data.schema.messages import OutlineRequest
from unskew.deployment.setup_messages import (
    DIAGNOSE,
    OWN,
    STATISTICS,
    DataSpec,
    InfoRequest,
    RunSetup,
    SchemaRequest,
)
from unskew.deployment.wire.frames import printable
from unskew.experiment import private
from unskew.experiment.inputs import label_of
from unskew.experiment.options.sites import JoinOptions
from unskew.experiment.secure import min_cell_fault
from unskew.federation.method import Method
from unskew.federation.site import Task
from unskew.methods.catalogue import METHODS, checked, find_method
from unskew.methods.composed import compose
from unskew.models.catalogue import MODELS, Factory, find_model
from unskew.skew.diagnosis.diagnose import SENDS

ALWAYS = (
    "column names, row counts, each column's mean and spread, and categories that enough rows share",
    "the loss and scores of each model on this site's held-out rows, and its verdicts, with the kind "
    "of model that does best there alone",
)
LABELS = (
    "the class names, with the rows and right answers of each; for two classes, each one's held-out "
    "rows counted by predicted risk, which at a small site is nearly each row's risk and label; "
    "or a numeric label's mean and spread; or the number of events"
)
DIAGNOSIS = f"{SENDS}; for a trained measure, what the method of its name sends"


MASKED = (
    "No row leaves this site. The coordinator will get column names and kinds, row counts, class "
    "names, and categories that enough rows share. Statistics, updates, losses and errors leave "
    "only masked, in sums over all sites. This site's own scores and verdicts stay here."
)
NEEDS_EPSILON = (
    "It has a --max-epsilon, and so requires differential privacy. Serve with --epsilon."
)
LIMITED = (
    "\nUpdates leave only with noise, and all runs together may spend ε = {:g}. The scores of models "
    "without noise, and the verdicts, stay here. The statistics and the other scores have no noise."
)
NOISED = (
    "No row leaves this site. The coordinator will get column names and row counts. Updates and "
    "statistics leave only with noise{}, and all of them together may spend ε = {:g}. This site's "
    "scores and verdicts stay here."
)
NEEDS_SCHEMA = "It has --require-noise, and so gives no exact statistics. Serve with --schema."


@dataclass(frozen=True)
class Demands:
    """The protections that a site insists on, whatever the coordinator asks."""

    secure_aggregation: bool = False
    min_cell: int = 0
    max_epsilon: float | None = None
    noise: bool = False  # on all that leaves, but the columns' names and the numbers of rows

    @staticmethod
    def of(options: JoinOptions) -> "Demands":
        min_cell = options.min_cell if options.min_cell > 1 else 0  # 1 would withhold nothing
        if options.max_epsilon is not None:
            extras.require("privacy", "--max-epsilon")
        elif options.require_noise:
            raise InputError("--require-noise needs a limit on what is spent. Add --max-epsilon.")
        masks = options.require_secure_aggregation
        return Demands(masks, min_cell, options.max_epsilon, options.require_noise)


class Policy:
    """`accepted` names methods, own ones by their class, `diagnose` or `statistics`; or is empty."""

    def __init__(
        self,
        accepted: Sequence[str],
        methods: Sequence[str],
        models: Sequence[str],
        demands: Demands | None = None,
    ) -> None:
        self.demands = demands or Demands()
        if built_in := [name for name in methods if not plugins.is_reference(name)]:
            raise InputError(f"--method is for your own code. Write --accept {built_in[0]}.")
        known: dict[str, type[Method] | None] = {
            **{name: kind for name, kind in METHODS.items() if kind.at_real_sites()},
            **{OWN + label_of(name): find_method(name) for name in methods},
            DIAGNOSE: None,
        }
        keys = {name.removeprefix(OWN).lower(): name for name in (*known, STATISTICS)}
        for name in accepted:
            if name.lower() not in keys:
                raise unknown("method in --accept:", name, keys)
        chosen = {keys[name.lower()] for name in accepted}
        self._gives_statistics = not chosen or STATISTICS in chosen
        if "local" in chosen:  # a comparison follows it with best, which sends no model either
            chosen.add("best")
        self._methods = {
            name: kind
            for name, kind in known.items()
            if not chosen or name in chosen or name.startswith(OWN)
        }
        named = {
            OWN * plugins.is_reference(name) + label_of(name): find_model(name) for name in models
        }
        self._models = named if named.keys() & MODELS.keys() else MODELS | named

    def check_study(self, data_spec: DataSpec) -> None:
        """Before any statistic leaves."""
        if self.demands.secure_aggregation and not data_spec.secure:
            raise Refusal("It requires secure aggregation. Serve with --secure-aggregation.")
        if self.demands.max_epsilon and not data_spec.holdout.by_coins:
            raise Refusal(NEEDS_EPSILON)

    def check_question(self, request: SchemaRequest | InfoRequest) -> None:
        """Before the site tells anything of its rows for a schema."""
        self.check_study(request.data_spec)
        if isinstance(request, SchemaRequest):
            public = isinstance(request.question, OutlineRequest) and request.question.layout_only
        else:
            public = request.agreement is not None and request.agreement.schema.public
        if self.demands.noise and not public:
            raise Refusal(NEEDS_SCHEMA)

    def check_statistics(self, data_spec: DataSpec) -> None:
        self.check_study(data_spec)
        if not self._gives_statistics:
            raise Refusal(f"It does not accept {STATISTICS}, only {listed(self._methods, 8)}.")

    def check_run(self, setup: RunSetup) -> None:
        """Before any work is done for a run."""
        self.check_study(setup.data.data_spec)
        if self.demands.max_epsilon and setup.options.get("epsilon") is None:
            raise Refusal(NEEDS_EPSILON)
        if self.demands.max_epsilon and setup.options.get("privacy_unit") != "row":
            raise Refusal(
                "It has a --max-epsilon, and --privacy-unit site leaves the noise to the "
                "coordinator. Drop that option."
            )
        if fault := self._objection(self.method(setup.method), setup.data.data_spec.secure):
            label = printable(setup.method.replace(OWN, ""), 60)
            raise Refusal(f"It takes no part in {label}, which {fault}")

    def _objection(self, kind: type[Method] | None, secure: bool) -> str | None:
        if secure and not (kind and kind.needs_only_sums()):
            return "reads single sites' replies and so cannot be masked. Leave it out."
        if self.demands.max_epsilon and (fault := private.objection(kind, "row")):
            return f"{fault}, and so would escape its --max-epsilon. Leave it out."
        return min_cell_fault(kind, secure) if self.demands.min_cell else None

    def allowed(self, tasks: Mapping[str, Task], secure: bool) -> dict[str, Task]:
        """Less those that a method borrows from one that is refused, as `auto` does from `boost`."""
        faulted = (
            k for k in METHODS.values() if self.demands.min_cell and min_cell_fault(k, secure)
        )
        barred = {kind.__module__ for kind in faulted}
        return {name: task for name, task in tasks.items() if task.__module__ not in barred}

    def method(self, name: str) -> type[Method] | None:
        """None for the diagnosis."""
        if name in self._methods:
            return self._methods[name]
        if "+" in name:
            return compose({part: checked(self.method(part), part) for part in name.split("+")})
        label = printable(name.removeprefix(OWN), 60)
        if name.startswith(OWN):
            raise Refusal(f"It lacks the method {label}. Join with --method FILE.py:{label}.")
        raise Refusal(f"It does not accept {label}, only {listed(self._methods, 8)}.")

    def model(self, name: str) -> Factory:
        if name in self._models:
            return self._models[name]
        label = printable(name.removeprefix(OWN), 60)
        if name.startswith(OWN):
            raise Refusal(f"It lacks the model {label}. Join with --model FILE.py:{label}.")
        raise Refusal(f"It does not accept the model {label}, only {listed(self._models)}.")

    def disclosure(self, hides_labels: bool) -> str:
        least = self.demands.min_cell
        small = f"\nCounts from 1 to {least - 1}, and counts by predicted risk, are withheld."
        if self.demands.noise:
            masked = " and masked" * self.demands.secure_aggregation
            return NOISED.format(masked, self.demands.max_epsilon)
        limit = LIMITED.format(self.demands.max_epsilon) if self.demands.max_epsilon else ""
        return self._what_leaves(hides_labels) + small * bool(least) + limit

    def _what_leaves(self, hides_labels: bool) -> str:
        if self.demands.secure_aggregation:
            return MASKED
        senders = defaultdict(list)
        for name, kind in self._methods.items():
            if (kind is None or kind.federated) and not self._objection(kind, secure=False):
                senders[kind.sends if kind else DIAGNOSIS].append(name.removeprefix(OWN))
        lines = [*ALWAYS, *([] if hides_labels else [LABELS])]
        lines += [f"with {', '.join(names)}: {what}" for what, names in senders.items()]
        return "\n  - ".join(["No row leaves this site. The coordinator will get:", *lines])
