from layerscope.capture import extraction
from layerscope.options import Options


def capture(model, batches, **options):
    return extraction.capture(model, batches, Options(**options))
