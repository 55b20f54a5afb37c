"""Keeping MLflow and Optuna in step with the results, and each naming the other's entry."""

from collections.abc import Callable
from pathlib import Path

from mlflow.entities import Run as Tracked
from optuna.exceptions import OptunaError

from layerscope.console import say
from layerscope.errors import LayerscopeError, without_credentials
from layerscope.runs import Trial
from layerscope.tracking.client import tracking_errors
from layerscope.tracking.ledger import Ledger, Probed, is_deleted, run_page
from layerscope.tracking.location import web_address
from layerscope.tracking.optuna_view import OptunaPlan, OptunaView, open_storage


class Views:
    def __init__(self, project: Path) -> None:
        self.ledger = Ledger(project)
        self.storage = open_storage(project)
        self.studies: dict[str, OptunaView] = {}

    def record(
        self,
        trial: Trial,
        folder: Path,
        plan: OptunaPlan | None,
        probed: Probed = None,
        images: bool = False,
    ) -> Tracked:
        tracked = self.ledger.record(trial, folder, probed, images)
        if plan:
            if plan.name not in self.studies:
                self.studies[plan.name] = OptunaView(self.storage, plan)
            site = web_address(self.ledger.client.tracking_uri)
            address = site and f"{site}/{run_page(tracked)}"
            number = self.studies[plan.name].record(trial, folder, tracked.info.run_id, address)
            if not is_deleted(tracked):
                self.ledger.tag(tracked, {"optuna.study": plan.name, "optuna.trial": number})
        return tracked


class LiveViews:
    """Logs while trials train. If a store fails, training goes on, and `track` catches up."""

    def __init__(self, project: Path) -> None:
        self.views: Views | None = None
        self.project, self.failed = project, False

    def attempt(self, action: Callable[[Views], object]) -> None:
        if self.failed:
            return
        try:
            with tracking_errors():
                self.views = self.views or Views(self.project)
                action(self.views)
        except (LayerscopeError, OSError, OptunaError) as error:
            self.failed = True
            say(without_credentials(error))
            say("Training goes on. The `track` stage logs what is missing.")
