"""`python -m layerscope`, for a host where the package is on the path and not installed."""

from layerscope.cli import main

if __name__ == "__main__":
    main()
