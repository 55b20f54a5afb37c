"""Build the report from MLflow alone."""

from layerscope.pipeline.publishing import build_report
from layerscope.stages import run_stage

main = build_report

if __name__ == "__main__":
    run_stage(main)
