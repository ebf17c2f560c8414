"""`roost moves`, with no server running."""

import json

from tests.support.moves import begin


def test_a_node_is_emptied_from_a_terminal(panel, roost):
    old, new = panel.add_node(name="Alder"), panel.add_node(name="birch")
    panel.add_server(old, external_id="7\x1b[2J")
    unasked = roost.run("moves", "empty", "alder")
    assert (unasked.returncode, "Add --yes" in unasked.stderr) == (1, True)
    assert f"{new.ip}:25565" in unasked.stdout
    assert "does not start it again" in unasked.stdout
    assert "\x1b" not in unasked.stdout

    made = json.loads(roost.output("moves", "empty", old.id, "--yes", "--json"))
    panel.finish_transfer(begin(panel, *made["moves"]))
    assert "Alder is empty" in roost.output("moves", "show", made["id"])
    assert "short of 1024 MiB of memory" in roost.complaint(
        "moves", "make-room", "eu", "--memory", 16384, "--disk", 1, "--yes"
    )  # The empty node stays drained.


def test_a_warning_about_the_settings_is_printed_once(panel, roost):
    node = panel.add_node()

    done = roost.run("moves", "empty", node.id, "--yes", colour="blue")

    assert (done.returncode, done.stderr.count("ROOST_COLOUR is not a setting")) == (0, 1)
