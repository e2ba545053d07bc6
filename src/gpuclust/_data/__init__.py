"""From what users pass to what algorithms read."""

from gpuclust._data.labels import encode_labels
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._data.rows import Block, Rows, as_centers, open_rows

__all__ = ["Block", "Rows", "as_centers", "check_count", "check_real", "encode_labels", "open_rows", "random_generator"]
