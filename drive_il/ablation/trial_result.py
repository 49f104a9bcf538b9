"""`result.json`: the metrics of one trial, from which a study's tables and figures are written."""

from typing import Any, Self

from pydantic import BaseModel

from drive_il.evaluation.horizon import CompoundingError
from drive_il.evaluation.offline import OfflineMetrics
from drive_il.evaluation.score import Score
from drive_il.report.results import RunResult, describe_environment
from drive_il.runtime.errors import DataError


class TrialResult(BaseModel):
    """The metrics of a trial's last round. The fields are the keys of `result.json`."""

    expert_labels: int
    gradient_steps: int
    interventions_while_collecting: int
    offline_mae: float
    offline: OfflineMetrics | None = None  # on a recording
    critical_push_m: float | None
    suites: dict[str, Score]
    horizon: CompoundingError | None
    seconds: float
    environment: dict[str, Any]

    @classmethod
    def from_run(cls, run: RunResult, seconds: float) -> Self:
        """Extract the metrics of `run`. Raise `DataError` if its recording has no re-drive."""
        redrive = next(iter(run.redrives.values()), None)
        suite = next(iter(run.suites.values()), None)
        if redrive and not redrive.score:
            raise DataError(f"there is no re-drive to compare: {redrive.why_no_redrive}")
        assert run.offline_mae is not None
        return cls(
            expert_labels=len(run.data),
            gradient_steps=run.gradient_steps,
            interventions_while_collecting=run.departures,
            offline_mae=run.offline_mae,
            offline=redrive.offline if redrive else None,
            critical_push_m=suite.push.critical_push_m if suite and suite.push else None,
            suites={name: score for name, score in run.scores.items() if score},
            horizon=run.horizon,
            seconds=round(seconds, 1),
            environment=describe_environment(run.selected.policy.device),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `result.json`, which has `offline` only for a recording."""
        return self.model_dump(exclude=None if self.offline else {"offline"})

    def get_metric(self, name: str, suite: str) -> Any:
        """Return a field of this result or, failing that, of its parts or its score in `suite`."""
        parts = self, self.offline, self.horizon, self.suites[suite]
        return getattr(next(part for part in parts if hasattr(part, name)), name)
