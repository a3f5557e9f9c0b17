"""Builds a model, its batches and its loss, from a user's file or a transformers name."""
