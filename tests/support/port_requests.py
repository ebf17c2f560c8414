"""What a request for ports means, by brute force. Requests are written as a caller sends them."""

from itertools import combinations, product


def spans(request):
    bounds = (text.split("-") for text in request.get("ranges", ()))
    return [range(int(ends[0]), int(ends[-1]) + 1) for ends in bounds]


def count_of(request):
    return len(request["ranges"]) if request.get("per_range") else request.get("count", 1)


def satisfies(request, ports):
    """Whether these port numbers, in this order, are what was asked for."""
    ports, allowed = list(ports), spans(request)
    if not len(ports) == len(set(ports)) == count_of(request):
        return False
    if request.get("adjacent") and any(port != ports[0] + n for n, port in enumerate(ports)):
        return False
    if request.get("per_range"):
        return all(port in span for port, span in zip(ports, allowed, strict=True))
    return not allowed or all(any(port in span for span in allowed) for port in ports)


def ways(request, free):
    """Every way to serve the request from one IP's free port numbers."""
    if request.get("per_range"):
        tries = product(*([port for port in free if port in span] for span in spans(request)))
    else:
        tries = combinations(sorted(free), count_of(request))
    return (ports for ports in tries if satisfies(request, ports))
