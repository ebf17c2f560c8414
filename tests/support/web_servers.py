"""Real web servers on loopback ports, each with the shipped snippet in a site like the panel's."""

import os
import socket
import subprocess
from pathlib import Path

from benchmarks.ports import free_port
from tests.support.paths import ROOT
from tests.support.processes import outside_program
from tests.support.replica import eventually

DEPLOY = ROOT / "deploy"


def edited(text, changes):
    for old, new in changes.items():
        assert old in text, f"the snippet no longer has {old!r}"
        text = text.replace(old, str(new))
    return text


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemon:
    def __init__(self, folder, command, ports):
        output = folder / f"{Path(command[0]).name}.log"
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        with output.open("w") as file:
            self._process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=file, stderr=file
            )

        def is_up():
            assert self._process.poll() is None, output.read_text()
            return all(map(is_listening, ports))

        try:
            eventually(is_up)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self._process.kill()
        self._process.wait()


class WebServer:
    """`url` is the panel's public address, and `direct_url` the way past the split."""

    def __init__(self, folder):
        self.folder = folder
        self.port = self.direct_port = free_port()
        while self.direct_port == self.port:
            self.direct_port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.direct_url = f"http://127.0.0.1:{self.direct_port}"
        self._daemon = None

    def stop(self):
        if self._daemon:
            self._daemon.stop()
        self._daemon = None

    def _snippet(self, name, roost_port, changes):
        text = edited((DEPLOY / name).read_text(), changes)
        # In two steps, since one port's digits may turn up in another's.
        text = edited(text, {":8000": ":<roost>", "8081": "<direct>"})
        return edited(text, {"<roost>": roost_port, "<direct>": self.direct_port})

    def _run(self, *command):
        self.stop()
        self._daemon = Daemon(self.folder, command, [self.port, self.direct_port])


class Nginx(WebServer):
    @staticmethod
    def only_from(address):
        return {"# allow 192.0.2.10": f"allow {address}", "# deny all": "deny all"}

    def serve_php(self, php, roost_port, when_down, changes=()):
        site = rf"""
            root {php.root};
            index index.php;
            location / {{
                try_files $uri $uri/ /index.php?$query_string;
            }}
            location ~ \.php$ {{
                fastcgi_pass 127.0.0.1:{php.port};
                fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
                fastcgi_param REQUEST_METHOD $request_method;
                fastcgi_param REQUEST_URI $request_uri;
                fastcgi_param QUERY_STRING $query_string;
                fastcgi_param CONTENT_TYPE $content_type;
                fastcgi_param CONTENT_LENGTH $content_length;
                fastcgi_param REDIRECT_STATUS 200;
            }}
        """
        self._serve(site, roost_port, when_down, changes)

    def serve_panel(self, panel, roost_port, when_down="fail"):
        self._serve(f"location / {{ proxy_pass {panel.url}; }}", roost_port, when_down, ())

    def _serve(self, site, roost_port, when_down, changes):
        program = outside_program("nginx")
        changes = {"$roost_when_down fail": f"$roost_when_down {when_down}", **dict(changes)}
        (self.folder / "roost.conf").write_text(self._snippet("nginx.conf", roost_port, changes))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(f"""
            daemon off;
            master_process off;
            pid nginx.pid;
            events {{}}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                server {{
                    listen 127.0.0.1:{self.port};
                    include roost.conf;
                    {site}
                }}
            }}
        """)
        self._run(program, "-e", "stderr", "-p", self.folder, "-c", self.folder / "nginx.conf")


class Caddy(WebServer):
    @staticmethod
    def version():
        command = [outside_program("caddy"), "version"]
        return subprocess.check_output(command, text=True).removeprefix("v")

    @staticmethod
    def only_from(address):
        return {
            "# @roost_stranger": "@roost_stranger",
            "# respond": "respond",
            "192.0.2.10": address,
        }

    def serve_php(self, php, roost_port, when_down, changes=()):
        program = outside_program("caddy")
        changes = {
            "/var/www/pterodactyl/public": "{$PANEL_ROOT}",
            "unix//run/php/php8.3-fpm.sock": "{$PANEL_PHP}",
            **dict(changes),
        }
        snippet = self._snippet("Caddyfile", roost_port, changes)
        own = {"{$PANEL_ROOT}": php.root, "{$PANEL_PHP}": f"127.0.0.1:{php.port}"}
        (self.folder / "roost.caddy").write_text(edited(snippet, own))
        (self.folder / "Caddyfile").write_text(f"""
            {{
                admin off
                auto_https off
            }}
            import roost.caddy
            {self.url} {{
                bind 127.0.0.1
                root * {php.root}
                file_server
                php_fastcgi 127.0.0.1:{php.port}
                import roost {when_down}
            }}
        """)
        self._run(program, "run", "--config", self.folder / "Caddyfile")
