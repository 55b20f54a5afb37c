"""Keeping MLflow and Optuna in step with the results, and each naming the other's entry."""

from collections.abc import Callable

from mlflow.entities import Run as Tracked
from optuna.exceptions import OptunaError

from layerscope.console import say
from layerscope.errors import LayerscopeError, without_credentials
from layerscope.pipeline.ledger import Ledger, is_deleted
from layerscope.pipeline.studies import StudyPlan, StudyView, open_storage
from layerscope.project.trials import Trial
from layerscope.tracking.client import tracking_errors


class Views:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.storage = open_storage()
        self.studies: dict[str, StudyView] = {}

    def study(self, plan: StudyPlan) -> StudyView:
        if plan.name not in self.studies:
            self.studies[plan.name] = StudyView(self.storage, plan)
        return self.studies[plan.name]

    def link(self, trial: Trial, tracked: Tracked, plan: StudyPlan) -> None:
        number = self.study(plan).record(trial, tracked.info.run_id)
        if not is_deleted(tracked):
            self.ledger.tag(tracked, {"optuna.study": plan.name, "optuna.trial": number})

    def record(self, trial: Trial, plan: StudyPlan | None) -> None:
        tracked = self.ledger.record(trial)
        if plan:
            self.link(trial, tracked, plan)


class LiveViews:
    """Logs while trials train. If a store fails, training goes on, and `track` catches up."""

    def __init__(self) -> None:
        self.views: Views | None = None
        self.failed = False

    def attempt(self, action: Callable[[Views], object]) -> None:
        if self.failed:
            return
        try:
            with tracking_errors():
                self.views = self.views or Views()
                action(self.views)
        except (LayerscopeError, OSError, OptunaError) as error:
            self.failed = True
            say(without_credentials(error))
            say("Training goes on. The `track` stage logs what is missing.")
