"""From what users pass to what algorithms read."""

from gpuclust._data.blocks import Block, Dataset
from gpuclust._data.labels import encode_labels
from gpuclust._data.opening import open_dataset
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._data.rows import Rows, as_centers, open_rows

__all__ = [
    "Block",
    "Dataset",
    "Rows",
    "as_centers",
    "check_count",
    "check_real",
    "encode_labels",
    "open_dataset",
    "open_rows",
    "random_generator",
]
