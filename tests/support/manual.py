"""Reading the manual."""

import re

from tests.support.paths import ROOT


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    """A page's fenced blocks in one language, in order."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page(name))
