"""A package, so that gradparity puts the folder above on sys.path and `scaffold` can be imported."""
