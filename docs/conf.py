"""The Sphinx configuration of the site. The pages are plain Markdown, and the hooks here adapt its links."""

import re

from docutils import nodes
from sphinx.addnodes import pending_xref

import riata

project = "riata"
author = copyright = "The riata authors"
release = riata.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
nitpicky = True
smartquotes = False
highlight_language = "text"
myst_heading_anchors = 4

# In a docstring, `Ridge` is a link, which must resolve.
default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"riata {release}"
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["style.css"]

# The files at the root of the repository that a page of the site includes.
PAGE_BY_ROOT_FILE = {"README.md": "index", "CHANGELOG.md": "changelog", "CONTRIBUTING.md": "contributing"}

RELATIVE_LINK_PATTERN = re.compile(r"(?<=\]\()(?!\w+:)[^)#]+")

# The members that scikit-learn's manual or the class's own docstring describes.
OMITTED_MEMBER_PATTERN = re.compile(
    r"[gs]et_params|get_metadata_routing|set_\w+_request|path|categories_|coef_names_|moments_"
)

# The code spans that become links. A single lowercase word, such as `save`, is ambiguous without its module.
OBJECT_BY_CODE_SPAN = {name: f"riata.{name}" for name in riata.__all__ if not re.fullmatch("[a-z]+", name)}
OBJECT_BY_CODE_SPAN |= {f"riata.{name}": f"riata.{name}" for name in riata.__all__ if name != "plot"}
OBJECT_BY_CODE_SPAN |= {f"riata.plot.{name}": f"riata.plot.{name}" for name in riata.plot.__all__}


def convert_root_path(path):
    """The link target, relative to ``docs/``, for a ``path`` that is relative to the repository's root."""
    if path in PAGE_BY_ROOT_FILE:
        return f"{PAGE_BY_ROOT_FILE[path]}.md"
    return path.removeprefix("docs/") if path.startswith("docs/") else f"../{path}"


def rewrite_page_links(app, page_name, source):
    for file in PAGE_BY_ROOT_FILE:
        source[0] = source[0].replace(f"](../{file}", f"]({convert_root_path(file)}")


def rewrite_included_links(app, path, page_name, source):
    source[0] = RELATIVE_LINK_PATTERN.sub(lambda match: convert_root_path(match[0]), source[0])


def is_member_omitted(app, owner_type, name, member, is_omitted, options):
    return True if owner_type == "class" and OMITTED_MEMBER_PATTERN.fullmatch(name) else None


def link_public_names(app, doctree):
    """Links each code span that is a public name to its page of the reference."""
    for span in list(doctree.findall(nodes.literal)):
        target = OBJECT_BY_CODE_SPAN.get(span.astext())
        if target and isinstance(span.parent, nodes.paragraph):
            link = pending_xref("", span.deepcopy(), refdomain="py", reftype="obj", reftarget=target)
            span.replace_self(link)


def setup(app):
    app.connect("source-read", rewrite_page_links)
    app.connect("include-read", rewrite_included_links)
    app.connect("autodoc-skip-member", is_member_omitted)
    app.connect("doctree-read", link_public_names)
