"""Optuna's median rule, on curves that come with the trial, so a worker needs no database."""

from collections.abc import Sequence

RIVALS_NEEDED = 3


def falls_behind(curve: Sequence[float], rivals: Sequence[Sequence[float]]) -> bool:
    if len(rivals) < RIVALS_NEEDED:
        return False
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # While the rate is high, accuracy is a poor guide to the final result.
    warm_up = min(map(len, rivals)) // 3
    pruner = optuna.pruners.MedianPruner(RIVALS_NEEDED, warm_up)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    for rival in rivals:
        study.add_trial(
            optuna.trial.create_trial(value=rival[-1], intermediate_values=dict(enumerate(rival)))
        )
    trial = study.ask()
    for epoch, value in enumerate(curve):
        trial.report(value, epoch)
    return trial.should_prune()
