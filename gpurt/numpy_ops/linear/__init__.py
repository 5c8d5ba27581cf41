"""GEMMs, and the layers and transforms that are made of them."""
