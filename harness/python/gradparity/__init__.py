"""gradparity checks that gradient checkpointing changes nothing but memory and time."""
