"""Saying what a person has done, where a parser of JSON or TOML says only what it expected."""

import re
import unicodedata

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_IN_JSON = {  # by what is at the place of the error
    r"//|/\*|#": "JSON allows no comments",
    r"'": "JSON needs double quotes, not single ones",
    r"(True|False|None|TRUE|FALSE|NULL)\b": "JSON spells these true, false and null",
    r"[\w.\[\]%-]+=": "it looks like a form's fields: encode them as JSON",
    r"\w+\s*:": "a name needs double quotes",
}


def hint_for_json(text: str, position: int) -> str | None:
    rest = text[position : position + 200]
    is_at_close = rest[:1] in ("]", "}") and text[:position].rstrip().endswith(",")
    if is_at_close or re.match(r",\s*[]}]", rest):  # Versions of Python point at either.
        return "JSON allows no comma after the last item"
    hints = (hint for pattern, hint in _IN_JSON.items() if re.match(pattern, rest))
    return _odd_character(rest[:1]) or next(hints, None)


def hint_for_toml(text: str, message: str) -> str | None:
    """`message` is the parser's, which alone has the place."""
    if not (place := re.search(r"\(at line (\d+), column (\d+)\)$", message)):
        return None
    line, column = map(int, place.groups())
    rest = text.split("\n")[line - 1][column - 1 :]
    if rest.startswith(("//", ";")):
        return "a comment begins with # in TOML"
    if re.match(r"(?i)(true|false)\b", rest):
        return "TOML spells these true and false"
    if rest[:1].isalpha() and message.startswith("Invalid value"):
        return "text needs quotes"
    if rest.startswith(":"):
        return "TOML has = between a key and its value"
    return _odd_character(rest[:1])


def _odd_character(character: str) -> str | None:
    """Name one that a web page or a word processor brings along, and that looks like no other."""
    if character and character in _CURLY_QUOTES:
        return "that is a curly quote: type a straight one"
    if not character or character.isascii() or unicodedata.category(character)[0] not in "ZC":
        return None
    name = unicodedata.name(character, "invisible character").lower()
    return f"there is a {name} (U+{ord(character):04X}): delete it, or type a plain space"
