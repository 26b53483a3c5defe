import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).parent / "_ext"))

project = "computevol"
extensions = [
    "generated",
    "oslo_config.sphinxext",
    "sphinx.ext.autodoc",
    "sphinx.ext.graphviz",
]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
graphviz_output_format = "svg"
html_show_copyright = False
html_theme_options = {"page_width": "1100px"}
