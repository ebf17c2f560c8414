"""A certificate for servers on this machine."""

import subprocess

from tests.support.processes import outside_program


def self_signed(folder):
    """Write a certificate for `localhost` and its key, and return their paths."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = "-addext", "subjectAltName=DNS:localhost"
    files = "-out", certificate, "-keyout", key
    command = [outside_program("openssl"), *options.split(), *names, *files]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
