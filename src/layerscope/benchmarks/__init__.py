"""layerscope against its peers: the same input, in the same run, with answers that must agree."""
