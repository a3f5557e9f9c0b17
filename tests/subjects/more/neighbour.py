"""Imported by unruly.py, as a user's file imports its own."""

from torch import nn


def blocks():
    return nn.ModuleList(nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(3))
