"""What the built-in filters and scorers are called, and choosing a language for them."""

from collections.abc import Mapping

Titles = Mapping[str, str]  # by language

FALLBACK_LANGUAGE = "en"


def _titles(english: str, german: str) -> Titles:
    return {"en": english, "de": german}


BUILT_IN_FILTERS = {
    "sellable": _titles("Open for sales", "Zum Verkauf freigegeben"),
    "memory": _titles("Enough memory", "Genug Arbeitsspeicher"),
    "cpu": _titles("Enough CPU", "Genug Rechenleistung"),
    "disk": _titles("Enough disk space", "Genug Speicherplatz"),
    "max_servers": _titles("Under its server limit", "Unter der Höchstzahl an Servern"),
    "ports": _titles("Suitable free ports", "Passende freie Ports"),
    "labels": _titles("Matching labels", "Passende Merkmale"),
    "rules": _titles("Keeps the strict rules", "Hält die strikten Regeln ein"),
}
BUILT_IN_SCORERS = {
    "headroom": _titles("Most room left", "Meiste freie Kapazität"),
    "pack": _titles("Fill one node first", "Erst einen Knoten füllen"),
    "load": _titles("Lowest measured load", "Geringste gemessene Last"),
    "cost": _titles("Lowest cost", "Geringste Kosten"),
    "weight": _titles("The host's own weighting", "Gewichtung des Betreibers"),
    "failures": _titles("Fewest recent failures", "Wenigste Fehlschläge in letzter Zeit"),
    "egg_locality": _titles("Already runs this egg", "Betreibt dieses Egg bereits"),
}


def preferred_languages(accept_language: str) -> list[str]:
    """The header's languages, best first, each followed by its base: de-at, de."""
    weighted = []
    for entry in accept_language.lower().split(","):
        tag, _, parameter = (part.strip() for part in entry.partition(";"))
        try:
            quality = float(parameter.removeprefix("q=")) if parameter else 1.0
        except ValueError:
            continue
        if quality > 0:
            weighted.append((quality, tag))
    weighted.sort(key=lambda entry: -entry[0])
    return [language for _, tag in weighted for language in (tag, tag.partition("-")[0])]


def title_in(languages: list[str], titles: Titles, fallback: str) -> str:
    known = {str(language).lower(): str(title) for language, title in titles.items()}
    for language in (*languages, FALLBACK_LANGUAGE, *known):
        if language in known:
            return known[language]
    return fallback
