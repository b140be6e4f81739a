"""What the project's Markdown holds: code, commands, links and headings."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from conftest import ROOT
from markdown_it import MarkdownIt

EXTENDING = "docs/extending.md"
"""Its commands need the files that it adds, so `test_extending.py` runs them."""


@dataclass(frozen=True)
class Command:
    words: list[str]
    environment: dict[str, str]
    stdout: str | None
    """The file after `>`."""

    def __str__(self):
        return shlex.join(self.words)


def commands_in(script):
    """One for each line, each side of `&&`, and each command that `ssh` is given."""
    for line in script.replace("\\\n", " ").splitlines():
        words = [word for word in shlex.split(line, comments=True) if word != "..."]
        if words[:1] == ["ssh"]:
            words = [*shlex.split(words[2]), *words[3:]]
        while words:
            end = words.index("&&") if "&&" in words else len(words)
            own, words = words[:end], words[end + 1 :]
            environment = {}
            while re.match(r"[A-Za-z]\w*=", own[0]):
                name, _, environment[name] = own.pop(0).partition("=")
            redirected = own[-2:-1] == [">"]
            yield Command(own[:-2] if redirected else own, environment, redirected and own[-1])


@dataclass(frozen=True)
class Page:
    name: str

    @property
    def path(self):
        return ROOT / self.name

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text(encoding="utf-8"))

    def _inline(self, *kinds):
        children = (child for token in self._tokens for child in token.children or ())
        return [child for child in children if child.type in kinds]

    @property
    def blocks(self):
        """Each one's language and text, in order."""
        kinds = "fence", "code_block"
        return [(each.info.strip(), each.content) for each in self._tokens if each.type in kinds]

    @property
    def commands(self):
        return [c for kind, text in self.blocks if kind == "sh" for c in commands_in(text)]

    @property
    def spans(self):
        return [each.content for each in self._inline("code_inline")]

    @property
    def links(self):
        found = self._inline("link_open", "image")
        return [each.attrs.get("href") or each.attrs["src"] for each in found]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = (
            "".join(child.content for child in inline.children)
            for opening, inline in zip(self._tokens, self._tokens[1:], strict=False)
            if opening.type == "heading_open"
        )
        slugs = Counter(re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles)
        return {slug + f"-{n}" * (n > 0) for slug, count in slugs.items() for n in range(count)}


PAGES = {
    name: Page(name)
    for pattern in ("*.md", "*/*.md")
    for name in sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern))
    if not name.startswith((".", "out/", "build/"))
}
