"""Asking real sites for noisy statistics."""

import hashlib
import secrets
from pathlib import Path

import numpy as np

from unskew.core.codec import encode
from unskew.core.files import write_json
from unskew.data.read_options import ReadOptions
from unskew.data.schema.schema import Schema
from unskew.deployment.checks import check_finite
from unskew.deployment.coordinator.coordinator import Coordinator
from unskew.deployment.coordinator.masked_sum import masked_sum
from unskew.deployment.coordinator.prepare import FORMAT, run_name
from unskew.deployment.setup_messages import DataSpec, StatisticsRequest
from unskew.deployment.wire.frames import BadFrame
from unskew.experiment.options.statistics import StatisticsConfig
from unskew.experiment.statistics.release import ALL_ROWS, Release
from unskew.federation.aggregators.fixed_point import from_words


class SitesSurvey:
    """`record` names the release, so that the sites repeat their answers for free after a crash."""

    def __init__(
        self, coordinator: Coordinator, config: StatisticsConfig, public: Schema, record: Path
    ) -> None:
        self._link, self._record, self.names = coordinator.link, record, coordinator.names
        reading, unsplit = ReadOptions.of(config.model_dump()), (None, None, 1)
        self._spec = DataSpec(reading, ALL_ROWS, False, unsplit, bool(config.secure_aggregation))
        agreement = coordinator.survey(self._spec, public).request.agreement
        assert agreement is not None
        self.schema, self.notes = agreement.schema, list(agreement.warnings)

    def total(self, release: Release) -> np.ndarray:
        def checked(site: int, sums: np.ndarray) -> np.ndarray:
            if sums.dtype != np.float64 or sums.shape != (sum(release.columns.widths),):
                raise BadFrame("statistics of the wrong shape")
            check_finite(sums)
            return sums

        stem = run_name(self._record) or f"statistics-{secrets.token_hex(4)}"
        write_json(self._record, {"format": FORMAT, "run": stem})
        asked = hashlib.sha256(encode((self._spec, release))).hexdigest()[:8]
        request = StatisticsRequest(f"{stem}-{asked}", self._spec, release)
        if self._spec.secure:
            return from_words(masked_sum(self._link, [request] * len(self.names)).words)
        requests = dict.fromkeys(range(len(self.names)), request)
        return np.sum([*self._link.ask(requests, np.ndarray, checked).values()], 0)
