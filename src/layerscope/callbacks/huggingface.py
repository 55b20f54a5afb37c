"""Watching a model's layers while Hugging Face's Trainer trains it."""

from typing import Any

from transformers import Trainer, TrainerCallback

from layerscope.monitor import Monitor, active_run, log_to_run


class MonitorCallback(TrainerCallback):
    """Run `monitor` before training and after each epoch, and log through `trainer.log`.

    The step is the trainer's global step.

    >>> trainer.add_callback(MonitorCallback(layerscope.Monitor(train, test), trainer))
    """

    def __init__(self, monitor: Monitor, trainer: Trainer, every_n_epochs: int = 1) -> None:
        self.monitor, self.trainer, self.every_n_epochs = monitor, trainer, every_n_epochs

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        # Not when training begins, since a logger that was added later is not set up by then.
        if self.trainer.state.global_step == 0:
            self._log()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        if round(self.trainer.state.epoch or 0) % self.every_n_epochs == 0:
            self._log()

    def _log(self) -> None:
        trainer: Any = self.trainer
        step = trainer.state.global_step
        if trainer.is_world_process_zero() and (
            scalars := self.monitor.scalars(trainer.model, step)
        ):
            # Any log clears this flag, and the trainer would then skip its own for the epoch.
            is_due = trainer.control.should_log
            trainer.log(scalars)
            trainer.control.should_log = is_due
            if self.monitor.profile and (run := active_run()):
                log_to_run(self.monitor.profile, step, *run, curves=False)
