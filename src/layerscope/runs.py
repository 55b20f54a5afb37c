"""A trial as the pipeline plans it, and a run as MLflow holds it and a report shows it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from layerscope.profile import Profile

Status = Literal["complete", "pruned", "failed", "running", "missing"]
# The study of a model that the user brings, trained already.
OWN_MODEL = "model"


@dataclass(frozen=True)
class Trial:
    """One network of the pipeline."""

    name: str  # such as "widths/K8-k4-seed0"
    study: str
    fingerprint: str
    group: str  # the name of its parent run
    group_key: str
    data: str  # its name in params.yaml
    params: dict[str, Any]  # its settings, with `dataset` and `data_hash`
    searched: dict[str, Any] = field(default_factory=dict)  # the values that Optuna shows
    stage: str = ""  # the one whose folder holds its outcome

    @property
    def key(self) -> str:
        """Two sweeps can share a training, and each lists it as a trial of its own."""
        return f"{self.group_key}-{self.fingerprint}"


@dataclass
class Run:
    """A paper's network has the `scores` test_accuracy and test_rows, unless it was cut short."""

    name: str
    study: str = OWN_MODEL
    status: Status = "complete"
    reason: str = ""  # why it is not complete
    params: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    profile: "Profile | None" = None
    arrays: "dict[str, np.ndarray]" = field(default_factory=dict)  # what else its study draws
    notes: list[str] = field(default_factory=list)  # on its data
    group: str = ""  # the same for the trials of one sweep with one set of shared settings
    history: "pd.DataFrame | None" = None  # its profiles while it trained, as in `Monitor.table`
    searched: dict[str, Any] = field(default_factory=dict)  # what its sweep set
    importances: dict[str, float] = field(default_factory=dict)  # theirs, across that sweep

    @classmethod
    def of(cls, profile: "Profile") -> Self:
        return cls(profile.name, params=profile.params, profile=profile)

    def setting(self, key: str) -> Any:
        """Return a parameter as it was trained, or else as the sweep asked for it."""
        return self.params.get(key, self.searched.get(key))
