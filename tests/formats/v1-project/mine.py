from torch import nn


def build():
    return nn.Conv2d(1, 4, 1)
