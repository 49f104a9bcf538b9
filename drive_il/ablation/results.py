"""A study's trial results, and the estimates and paired comparisons computed from them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from drive_il.ablation import statistics
from drive_il.ablation.plan import Contrast, StudyPlan
from drive_il.ablation.statistics import Array, Estimate, estimate_mean
from drive_il.ablation.trial_result import TrialResult
from drive_il.evaluation.critical_push import RESOLUTION_M

FIRST_FITTED_STEP = 10  # cars start on the lane centre, and take about this long to leave it
OFFSET_EPSILON_M = 1e-6  # keeps the logarithm of a ratio of offsets finite
_PUSH_VARIANCE_M2 = RESOLUTION_M**2 / 12  # the quantization error of one critical push
_MEAN_METRICS = "offline_mae", "expert_labels", "gradient_steps", "interventions_while_collecting"


class TrialRecord(NamedTuple):
    """The result of one trial, or the message of the error that it failed with."""

    arm: str
    seed: int
    name: str
    result: TrialResult | None
    error: str


class ArmSummary(NamedTuple):
    """One arm in one suite, over its finished seeds. The fields are keys of `study.json`."""

    seeds: int
    km: float
    interventions: int
    interventions_per_km: Estimate
    mean_abs_offset_m: Estimate
    critical_push_m: Estimate | None
    offline_mae: float
    expert_labels: float
    gradient_steps: float
    interventions_while_collecting: float


class Comparison(NamedTuple):
    """One contrast in one suite, over the seeds that both arms finished. Fields are JSON keys."""

    seeds: int
    km: float
    interventions: tuple[int, int]
    interventions_ratio: Estimate
    offset_ratio: Estimate
    push_difference_m: Estimate | None


class StudyResults:
    """All trials of `plan`. `suites` are the names of those driven, with the main one first."""

    def __init__(self, plan: StudyPlan, suites: Sequence[str], runs: Sequence[TrialRecord]) -> None:
        self.plan, self.suites, self.runs = plan, suites, runs
        self.failed_runs = [run for run in runs if run.result is None]
        self._results: dict[str, dict[int, TrialResult]] = defaultdict(dict)
        for run in runs:
            if run.result:
                self._results[run.arm][run.seed] = run.result
        self.finished_arms = [arm for arm in plan.arms if self._results[arm]]
        self.has_push = bool(plan.base.eval.pushes)

    def get_values(self, arm: str, key: str, suite: str = "", seeds: Sequence[int] = ()) -> Array:
        """Return the metric `key` by seed: by default in the main suite, for all finished seeds."""
        results = [self._results[arm][seed] for seed in seeds or self._results[arm]]
        return np.array([result.get_metric(key, suite or self.suites[0]) for result in results])

    def summarize_arm(self, arm: str, suite: str) -> ArmSummary | None:
        """Return the arm's totals and 95% intervals, or None if all of its trials failed."""
        if arm not in self.finished_arms:
            return None
        counts, km = (self.get_values(arm, key, suite) for key in ("interventions", "km"))
        push_m = self.get_values(arm, "critical_push_m")
        return ArmSummary(
            len(km),
            float(km.sum()),
            int(counts.sum()),
            statistics.estimate_rate(counts, km),
            _clip_at_zero(estimate_mean(self.get_values(arm, "mean_abs_offset_m", suite))),
            _clip_at_zero(estimate_mean(push_m, 1, _PUSH_VARIANCE_M2)) if self.has_push else None,
            **{key: float(self.get_values(arm, key).mean()) for key in _MEAN_METRICS},
        )

    def compare_arms(self, contrast: Contrast, suite: str) -> Comparison | None:
        """Pair the arms by seed; None if no seed is common. Bonferroni over all contrasts."""
        baseline_seeds, family_size = self._results[contrast.against], len(self.plan.contrasts)
        if not (seeds := [seed for seed in self._results[contrast.arm] if seed in baseline_seeds]):
            return None

        def get_pairs(key: str) -> Array:
            return np.stack([self.get_values(arm, key, suite, seeds) for arm in contrast[:2]])

        counts, push = get_pairs("interventions"), None
        offsets_m = get_pairs("mean_abs_offset_m") + OFFSET_EPSILON_M
        if self.has_push:
            differences_m = np.subtract(*get_pairs("critical_push_m"))
            push = estimate_mean(differences_m, family_size, 2 * _PUSH_VARIANCE_M2)
        return Comparison(
            len(seeds),
            float(get_pairs("km")[0].sum()),
            (int(counts[0].sum()), int(counts[1].sum())),
            statistics.estimate_count_ratio(counts[0], counts[1], family_size),
            statistics.estimate_ratio(offsets_m[0], offsets_m[1], family_size),
            push,
        )

    def compute_rank_correlation(self) -> float | None:
        """Return Spearman's ρ of held-out error and interventions per km, over all trials."""
        errors, rates = (
            [value for arm in self.finished_arms for value in self.get_values(arm, key)]
            for key in ("offline_mae", "interventions_per_km")
        )
        if len(errors) < 3 or len(set(errors)) < 2 or len(set(rates)) < 2:
            return None
        return float(spearmanr(errors, rates).statistic)

    def fit_exponents(self, arm: str) -> list[float]:
        """Return p in mistakes ∝ horizon^p, for each seed that has enough mistakes for a fit."""
        steps = self.get_values(arm, "steps")[0]
        mask = steps >= FIRST_FITTED_STEP
        curves = self.get_values(arm, "mistakes")[:, mask]
        exponents = [statistics.fit_exponent(steps[mask], curve) for curve in curves]
        return [exponent for exponent in exponents if exponent is not None]


def _clip_at_zero(estimate: Estimate) -> Estimate:
    return estimate._replace(low=estimate.low and max(estimate.low, 0.0))
