"""Add to MLflow and Optuna whatever they lack, and list what the report is to cover."""

from layerscope.pipeline.publishing import track_results
from layerscope.stages import run_stage

main = track_results

if __name__ == "__main__":
    run_stage(main)
