from torch_geometric_ndls import __version__

project = 'torch_geometric_ndls'
release = __version__
html_title = f'{project} {release}'
html_theme = 'furo'
html_show_copyright = False
exclude_patterns = ['_build']

extensions = ['myst_parser', 'sphinx.ext.autodoc', 'sphinx.ext.napoleon']
myst_enable_extensions = ['dollarmath']
myst_heading_anchors = 3

autodoc_member_order = 'bysource'
autodoc_typehints = 'description'
autodoc_typehints_description_target = 'documented_params'
# torch's and PyG's docstrings use roles that only their own manuals define.
autodoc_inherit_docstrings = False
napoleon_numpy_docstring = False
napoleon_use_ivar = True
# Keeps the underscore that ends the name of a fitted attribute, such as `classes_`.
strip_signature_backslash = True
