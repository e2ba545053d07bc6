"""Sphinx's settings for the manual. `make docs` builds it."""

import gpuclust

project = "gpuclust"
release = gpuclust.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["templates"]
default_role = "literal"
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
