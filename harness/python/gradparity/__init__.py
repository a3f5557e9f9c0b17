"""Checks that gradient checkpointing changes nothing but memory and time."""

from gradparity.api import Result, assert_parity, check

__all__ = ["Result", "assert_parity", "check"]
