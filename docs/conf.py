"""Settings for `make docs`, which also runs the notebooks."""

project = "pymc-synlik"
copyright = "the pymc-synlik contributors"
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
html_theme, html_title = "furo", project

default_role = "literal"
autodoc_typehints = "none"
numpydoc_show_class_members = False
myst_heading_anchors = 3

nb_execution_mode = "cache"
nb_execution_cache_path = "docs/_build/notebooks"
nb_execution_timeout = 180
nb_execution_raise_on_error = True
nb_merge_streams = True
