"""Another name for the nixl package, which needs no build for each CUDA version."""

from nixl._aliases import adopt

adopt(__name__)
