# Shrinking of configs and input recipes.
