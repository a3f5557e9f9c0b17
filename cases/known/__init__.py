"""The models of the known failures. cases/known_table.cpp says what each does in which mode."""

from gradparity.common.libraries import need

need("transformers")
