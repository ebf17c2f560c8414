"""Tables, connections, migrations and the embedded cluster."""
