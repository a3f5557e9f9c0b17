"""Checks that gradient checkpointing changes nothing but memory and time."""

from gradparity.api import Result, assert_parity, assert_port, check, check_port

__all__ = ["Result", "assert_parity", "assert_port", "check", "check_port"]
