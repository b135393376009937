"""Sphinx's settings for `make docs`."""

import cylogit

project = "cylogit"
release = cylogit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types in words.
numpydoc_show_class_members = False
suppress_warnings = ["ref.ref", "ref.term"]  # scikit-learn's docstrings refer to its own site.
