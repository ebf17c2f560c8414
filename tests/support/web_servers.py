"""Real web servers on loopback ports, each with the shipped snippet in a site like the panel's."""

import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from benchmarks.ports import free_port
from tests.support.paths import ROOT
from tests.support.processes import outside_program
from tests.support.replica import eventually

DEPLOY = ROOT / "deploy"


def edited(text, changes):
    for old, new in dict(changes).items():
        assert old in text, f"the snippet no longer has {old!r}"
        text = text.replace(old, str(new))
    return text


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemon:
    def __init__(self, folder, command, ports, environment=()):
        output = folder / f"{Path(command[0]).name}.log"
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **dict(environment)}
        with output.open("w") as file:
            self._process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=file, stderr=file, process_group=0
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
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with any workers that it started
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

    def _run(self, *command, environment=()):
        self.stop()
        self._daemon = Daemon(self.folder, command, [self.port, self.direct_port], environment)


class Nginx(WebServer):
    FOR_A_CONTAINER = (("listen 127.0.0.1:8081", "listen 8081"),)

    def serve_php(self, php, roost_port, when_down, changes=(), behind=None):
        """`behind` is the address of a proxy that the site trusts."""
        site = rf"""
            {f"set_real_ip_from {behind}; real_ip_header X-Forwarded-For;" if behind else ""}
            root {php.root};
            index index.php;
            location / {{
                try_files $uri $uri/ /index.php?$query_string;
            }}
            location ~ \.php$ {{
                fastcgi_pass {php.address};
                fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
                fastcgi_param SCRIPT_NAME $fastcgi_script_name;
                fastcgi_param REMOTE_ADDR $remote_addr;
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
    FOR_A_CONTAINER = (("INNER_BIND:127.0.0.1", "INNER_BIND:0.0.0.0"),)

    @staticmethod
    def version():
        text = subprocess.check_output([outside_program("caddy"), "version"], text=True)
        return tuple(map(int, text.removeprefix("v").split(".")[:2]))

    def serve_php(self, php, roost_port, when_down, changes=(), behind=None):
        """Set up through the environment, as the recipe for Pelican's image is."""
        program = outside_program("caddy")
        (self.folder / "roost.caddy").write_text(self._snippet("Caddyfile", roost_port, changes))
        (self.folder / "Caddyfile").write_text(f"""
            {{
                admin off
                auto_https off
                servers {{
                    {f"trusted_proxies static {behind}" if behind else ""}
                }}
            }}
            import roost.caddy
            :{self.port} {{
                bind 127.0.0.1
                root * {php.root}
                encode gzip
                file_server
                php_fastcgi {php.address}
                import roost {when_down}
            }}
        """)
        environment = {"PANEL_ROOT": str(php.root), "PANEL_PHP": php.address}
        self._run(program, "run", "--config", self.folder / "Caddyfile", environment=environment)


class Apache(WebServer):
    FOR_A_CONTAINER = (("Listen 127.0.0.1:8081", "Listen 8081"),)
    # What Debian enables by itself or for PHP, and what that needs.
    _STOCK_MODULES = "mpm_event authz_core authz_host dir proxy proxy_fcgi slotmem_shm"

    def serve_php(self, php, roost_port, when_down, changes=(), behind=None):
        program = outside_program("apache2")
        changes = {"/var/www/pterodactyl/public": php.root, **dict(changes)}
        snippet = self._snippet("apache.conf", roost_port, changes)
        (self.folder / "roost.conf").write_text(snippet)
        modules = f"{self._STOCK_MODULES} {re.search('a2enmod (.*)', snippet)[1]}".split()
        loads = (f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so" for m in modules)
        trust = f"RemoteIPHeader X-Forwarded-For\nRemoteIPInternalProxy {behind}" if behind else ""
        lines = "\n".join(loads)
        (self.folder / "apache.conf").write_text(f"""
            {lines}
            ServerName localhost
            PidFile apache.pid
            ErrorLog apache.log
            DefaultRuntimeDir {self.folder}
            Listen 127.0.0.1:{self.port}
            ProxyFCGIBackendType GENERIC
            <Files index.php>
                SetHandler proxy:fcgi://{php.address}
            </Files>
            Include roost.conf
            <VirtualHost *:{self.port}>
                DocumentRoot {php.root}
                AllowEncodedSlashes On
                <Directory {php.root}>
                    AllowOverride all
                </Directory>
                {trust}
                Use Roost {when_down}
            </VirtualHost>
        """)
        self._run(program, "-X", "-d", self.folder, "-f", "apache.conf")
