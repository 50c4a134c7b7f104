"""Gathers the site's pages in build/pages, laid out as the repository is, for MkDocs to build."""

import json
import re
import shutil
from pathlib import Path

from pygments.lexers import find_lexer_class_for_filename

from docs.site import reference

ROOT = Path(__file__).resolve().parents[2]
PAGES = ROOT / "build/pages"
# The site has these as they are.
SERVED = (".md", ".png", ".svg", ".jpg")
# A fence or a span of code, or else a link's path.
LINK = re.compile(r"(?s:(`+).*?\1)|(?<=\]\()(?P<path>[^):#]+)(?=[)#])")


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES / "docs", ignore=shutil.ignore_patterns("site"))
    shutil.copy(Path(__file__).with_name("style.css"), PAGES)
    examples = show_folder(ROOT / "examples")
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        copy_page(page)
    written = (str(x.relative_to(PAGES)) for x in sorted(PAGES.rglob("*.md")))
    linked = [x for x in written if not (x in examples or (ROOT / x).exists())]
    names = [
        {title: write(f"reference/{title.lower()}.md", text)} for title, text in reference.pages()
    ]
    nav = [
        {"Manual": [{"Stoker": "README.md"}, *manual()]},
        {"Reference": names},
        {"Examples": examples},
        {"Development": ["ARCHITECTURE.md", "CONTRIBUTING.md", {"Files": linked}]},
    ]
    (ROOT / "build/nav.yml").write_text(json.dumps({"nav": nav}))


def manual() -> list[dict]:
    """The pages that the tables under the README's "Manual" list, in sections by its headings."""
    text = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2].partition("\n## ")[0]
    nav = section = []
    for line in text.splitlines():
        if line.startswith("### "):
            nav.append({line.removeprefix("### "): (section := [])})
        elif line.startswith("|"):
            links = re.findall(r"\[(.*?)\]\((docs/.*?\.md)\)", line.split("|")[1])
            section += [{title: path} for title, path in links]
    return nav


def copy_page(page: Path) -> None:
    """A link to a file or folder that a git host would show leads to a page that shows it."""

    def redirect(link: re.Match) -> str:
        if not link["path"]:
            return link[0]
        target = (page.parent / link["path"]).resolve()
        if not target.exists() or target.suffix in SERVED:
            return link[0]  # MkDocs checks these.
        (show_folder if target.is_dir() else show_file)(target)
        return link["path"].rstrip("/") + ".md"

    write(str(page.relative_to(ROOT)), LINK.sub(redirect, page.read_text()))


def show_file(file: Path) -> str:
    path, lexer = file.relative_to(ROOT), find_lexer_class_for_filename(file.name)
    language = lexer.aliases[0] if lexer else "text"
    front = f"---\ntitle: {file.name}\nhide: [toc]\nsearch: {{exclude: true}}\n---"
    return write(f"{path}.md", f"{front}\n# {path}\n\n````{language}\n{file.read_text()}````\n")


def show_folder(folder: Path) -> list[str]:
    """Write a page that lists the folder's files, and one for each. It gives them all."""
    path = folder.relative_to(ROOT)
    files = sorted(x for x in folder.iterdir() if x.is_file() and x.suffix not in SERVED)
    rows = [f"| [`{x.name}`]({folder.name}/{x.name}.md) | {summary(x)} |" for x in files]
    table = "\n".join(["| File | |", "|---|---|", *rows])
    return [write(f"{path}.md", f"# {path}/\n\n{table}\n"), *map(show_file, files)]


def summary(file: Path) -> str:
    """The first line of its opening comment, without the command that may follow."""
    return file.read_text().partition("\n")[0].strip('"/*# ').partition(": python")[0]


def write(path: str, text: str) -> str:
    (PAGES / path).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / path).write_text(text)
    return path


main()
