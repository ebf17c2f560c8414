"""Ways to damage a text or a JSON document."""

from hypothesis import strategies as st

REMOVED = object()

# Any code point, lone surrogates too.
any_text = st.text(st.characters(exclude_categories=()))


@st.composite
def mistyped(draw, texts, keys):
    """One of `texts`, with a few stretches cut out or replaced by one of `keys`."""
    text = draw(texts)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(text)))
        typed = draw(st.sampled_from(["", *keys]))
        text = text[:at] + typed + text[at + draw(st.integers(0, 2)) :]
    return text


def places_in(document):
    """The path to every value but the document itself."""
    if isinstance(document, dict | list):
        for step in document if isinstance(document, dict) else range(len(document)):
            yield (step,)
            yield from ((step, *rest) for rest in places_in(document[step]))


def replaced(document, place, value):
    """A copy, which shares what it does not change."""
    step, *rest = place
    copy = document.copy()
    copy[step] = replaced(document[step], rest, value) if rest else value
    if copy[step] is REMOVED:
        del copy[step]
    return copy


@st.composite
def damaged(draw, documents, junk):
    document = draw(documents)
    for _ in range(draw(st.integers(1, 3))):
        if places := list(places_in(document)):
            document = replaced(document, draw(st.sampled_from(places)), draw(junk))
    return document
