import http.client
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import momentumscan as ms

pytest.importorskip("bokeh")

from momentumscan.reports.explorer.results import Results
from momentumscan.reports.explorer.server import serve_explorer


@pytest.fixture(scope="module")
def stored_scan(tmp_path_factory):
    directory = tmp_path_factory.mktemp("explorer") / "lrp"
    ms.scan("lrp", "heavy_ball", kappa=[4, 25], out=directory)
    return directory


def test_server_rejects_wrong_key_host_or_origin(stored_scan, monkeypatch):
    monkeypatch.setenv("BOKEH_RESOURCES", "cdn")
    with serve_explorer(Results(stored_scan), warm_up=False) as explorer:
        url = urlsplit(explorer.url)

        def send_request(path, **headers):
            connection = http.client.HTTPConnection(url.hostname, url.port)
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            body = b"" if response.status == 101 else response.read()
            connection.close()
            return response.status, body

        status, body = send_request(url.path)
        assert status == 200
        assert f'src="{url.path}static/js/bokeh.min.js'.encode() in body
        assert b"cdn.bokeh.org" not in body
        assert send_request("/")[0] == 403
        assert send_request(url.path, Host=f"other.invalid:{url.port}")[0] == 403
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
        assert send_request(f"{url.path}ws", Origin="http://other.invalid", **upgrade)[0] == 403
        assert send_request(f"{url.path}autoload.js?bokeh-autoload-element=1", Origin="null")[0] == 403


def test_explore_listens_on_loopback_and_stops_cleanly(stored_scan):
    psutil = pytest.importorskip("psutil")
    argv = [sys.executable, "-m", "momentumscan", "explore", str(stored_scan), "--no-browser"]
    argv += ["--open", "http://127.0.0.1:1/old-key/?tab=momentum&momentum.kappa=100"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = urlsplit(process.stdout.readline().split()[-1])
            listening = [tuple(connection.laddr) for connection in psutil.Process(process.pid).net_connections()]
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1] == ""
        finally:
            process.kill()
    assert listening == [("127.0.0.1", url.port)]
    assert url.query == "tab=momentum&momentum.kappa=100"
    assert "old-key" not in url.path
    assert process.returncode == 0


def test_explore_rejects_invalid_arguments(cli, stored_scan, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        assert "choose another with --port" in cli("explore", "--port", occupied.getsockname()[1]).err
    assert "there is no directory nowhere" in cli("explore", "nowhere").err
    assert "there is no Python file" in cli("explore", stored_scan, "--problem", "none.py:f").err
    assert "whole address" in cli("explore", "--open", "momentum").err
    assert "pass their directory" in cli("explore", "--problem", "lrp").err
    monkeypatch.setitem(sys.modules, "bokeh", None)
    result = cli("explore")
    assert result.status == 2
    assert 'pip install ".[explore]"' in result.err
