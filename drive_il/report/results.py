"""The pipeline's typed result, from which `metrics.json`, reports and studies are written."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from drive_il.collection.collect import CollectionStats
from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.diagnosis.diagnose import Diagnosis
from drive_il.evaluation.horizon import CompoundingError
from drive_il.evaluation.recording import RecordingEvaluation
from drive_il.evaluation.score import Score
from drive_il.evaluation.suite import SuiteResult
from drive_il.policy.policy import Policy
from drive_il.storage.run_directory import FORMAT_VERSION, get_dataset_reference
from drive_il.training.dagger import Round

_PACKAGES = ("drive-il", "torch", "lightning", "highway-env", "albumentations", "numpy")


@dataclass(frozen=True)
class RunResult:
    """A simulated run has `suites`, and one on recordings has `redrives`. The main one is first."""

    rounds: Sequence[Round[Policy]]
    selected: Round[Policy]
    suites: Mapping[str, SuiteResult]
    redrives: Mapping[str, RecordingEvaluation]
    diagnosis: Diagnosis | None = None
    offline_mae: float | None = None  # only in a study
    horizon: CompoundingError | None = None

    @property
    def data(self) -> AggregatedDataset:
        """The aggregate of the run's input and collected datasets."""
        return self.rounds[-1].data

    @property
    def scores(self) -> dict[str, Score | None]:
        """By suite. None for a recording that cannot be re-driven."""
        return {name: result.score for name, result in (self.suites or self.redrives).items()}

    @property
    def gradient_steps(self) -> int:
        """The total over all rounds."""
        return sum(round_.curve[-1].step for round_ in self.rounds if round_.curve)

    @property
    def departures(self) -> int:
        """Lane departures while all of the run's data was collected."""
        return sum(round_.collection.departures for round_ in self.rounds)

    def to_dict(self, run_directory: Path, seconds: float) -> dict[str, Any]:
        """Return the content of `metrics.json`, with the main score at its top level."""
        if self.redrives:
            metrics = next(iter(self.redrives.values())).to_dict()
            metrics["curve"] = [point._asdict() for point in self.selected.curve]
        else:
            suites = {name: result.to_dict() for name, result in self.suites.items()}
            metrics = {
                "suite": (main_suite := next(iter(suites))),
                **suites[main_suite],
                "suites": suites,
                "diagnosis": self.diagnosis and self.diagnosis.to_dict(),
                "interventions_while_collecting": self.departures,
                "selected_round": self.selected.index,
                "rounds": [_describe_round(round_) for round_ in self.rounds],
            }
        return {
            "version": FORMAT_VERSION,
            **metrics,
            "expert_labels": len(self.data),
            "gradient_steps": self.gradient_steps,
            "datasets": [get_dataset_reference(run_directory, d.path) for d in self.data.datasets],
            "seconds": round(seconds, 1),
            "environment": describe_environment(self.selected.policy.device),
        }


def describe_environment(device: torch.device) -> dict[str, Any]:
    """Return the device, the thread count and the versions of the main libraries."""
    versions = {name: version(name) for name in _PACKAGES}
    return {"device": str(device), "threads": torch.get_num_threads(), **versions}


def _describe_round(round_: Round[Policy]) -> dict[str, Any]:
    stats = round_.collection if round_.index else CollectionStats()  # omit the demonstrations
    return {
        "round": round_.index,
        "beta": round_.beta,
        "labels_spent": stats.label_count,
        "frames_driven": stats.frames_driven,
        "expert_labels": len(round_.data),
        "interventions_while_collecting": stats.departures,
        "validation": asdict(round_.score),
        "curve": [point._asdict() for point in round_.curve],
    }
