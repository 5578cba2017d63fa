"""MkDocs hooks that let the pages be written for the repository, and still work as a site.

The README becomes the home page, and each source file that a page links to gets a page of its own.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[#)])")  # the path of a relative link


def target_of(link: str, page_uri: str) -> str:
    """The link's path from the root of the repository."""
    folder = "" if page_uri == "index.md" else posixpath.dirname(f"docs/{page_uri}")
    return posixpath.normpath(posixpath.join(folder, link))


def uri_of(path: str) -> str:
    if path == "README.md":
        return "index.md"
    return path.removeprefix("docs/") if path.startswith("docs/") else f"source/{path}.md"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    linked = {
        target_of(link, page.src_uri)
        for page in files.documentation_pages()
        for link in LINK.findall(page.content_string)
    }
    for path in sorted(linked):
        source = ROOT / path
        if uri_of(path).startswith("source/") and source.is_file():
            text = f"# {path}\n\n````{source.suffix[1:]}\n{source.read_text()}````\n"
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri_of(path), content=text, inclusion=hidden))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    uri = page.file.src_uri
    if uri.startswith("source/"):
        return markdown

    def relink(link: re.Match[str]) -> str:
        return posixpath.relpath(uri_of(target_of(link[0], uri)), posixpath.dirname(uri) or ".")

    # The word after a block's language is for check_examples.py.
    markdown = re.sub(r"^```python \w+$", "```python", markdown, flags=re.MULTILINE)
    return LINK.sub(relink, markdown)
