from layerscope.capture import extraction
from layerscope.capture.feeds import Feed
from layerscope.options import Options


def capture(model, batches, keep_on_gpu=False, **options):
    return extraction.capture(model, [Feed(batches)], Options(**options), keep_on_gpu)[0]
