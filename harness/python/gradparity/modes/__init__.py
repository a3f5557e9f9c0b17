"""Applies a mode to a model: checkpointing on or off, adapters, dtypes and distributed wrappers."""
