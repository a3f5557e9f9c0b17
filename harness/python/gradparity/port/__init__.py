"""The sides of `gradparity port`, and the function that converts one's weights to the other's."""
