"""Reading Roost's metrics."""

from prometheus_client.parser import text_string_to_metric_families


def samples(text):
    """By name and then label values, in the order of the labels' names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
