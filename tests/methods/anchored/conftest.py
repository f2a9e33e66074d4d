import json

import pytest


@pytest.fixture
def traced(run, tmp_path):
    """Run a method's class, and also return its state after each round, `start`'s first."""

    def run_traced(kind, cohorts=None, **options):
        states = []

        class Traced(kind):
            def round(self, state, fed):
                states[fed.round :] = state, super().round(state, fed)
                return states[-1]

        if cohorts is not None:
            options["schedule"] = tmp_path / "cohorts.json"
            options["schedule"].write_text(json.dumps(cohorts))
        return run(method=Traced, **options), states

    return run_traced
