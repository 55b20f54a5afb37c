"""What is measured on each layer. `run.run_probes` is the entry point."""
