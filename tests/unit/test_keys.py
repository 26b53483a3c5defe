"""Real castellan and barbicanclient, against a small server on loopback."""

import http.server
import json
import sys
import threading

import pytest
from keystoneauth1 import token_endpoint

from computevol.adapters.keys import FIXED_KEY_ID, KeyManager
from computevol.model import Encryption
from computevol.model.errors import ConfigurationError, Conflict, Unavailable
from computevol.ports import Call
from tests.unit.host.machine import make_conf

KEY_ID = "5b7c1a2e-0c1d-4e3f-8a9b-0123456789ab"
KEY = bytes.fromhex("00ff10ab" * 8)
LUKS = Encryption(provider="luks", key_id=KEY_ID)
FIXED = Encryption(provider="luks", key_id=FIXED_KEY_ID)
CALL = Call("req-1")


class Barbican(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.open.wait()
        status, kind = 200, "application/json"
        if "/secrets/" not in self.path:
            link = {"rel": "self", "href": f"{server.url}/v1/"}
            version = {"id": "v1", "status": "CURRENT", "links": [link]}
            limits = {"min_version": "1.0", "max_version": "1.1"}
            body = {"versions": [version | limits]}
        elif server.status != 200:
            status, body = server.status, {"title": "No", "description": "No"}
        elif self.path.endswith("/payload"):
            server.tokens.append(self.headers["X-Auth-Token"])
            kind, body = "application/octet-stream", server.payload
        else:
            body = {
                "created": "2026-01-01T00:00:00",
                "secret_ref": f"{server.url}/v1/secrets/{KEY_ID}",
                "secret_type": server.kind,
                "content_types": {"default": "application/octet-stream"},
                "algorithm": "aes",
                "bit_length": 256,
                "status": "ACTIVE",
            }
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *unused):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Barbican) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.status, server.kind, server.payload = 200, "symmetric", KEY
        server.tokens, server.open = [], threading.Event()
        server.open.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.open.set()
        server.shutdown()


@pytest.fixture
def make_keys(tmp_path, server):
    def make_keys(*lines):
        file = tmp_path / "computevol.conf"
        barbican = ["[barbican]", f"barbican_endpoint = {server.url}"]
        file.write_text("\n".join(["[key_manager]", *lines, *barbican]))
        ours = token_endpoint.Token(server.url, "ours")
        return KeyManager(make_conf(tmp_path, [str(file)]), ours)

    return make_keys


@pytest.mark.parametrize(
    "provider",
    ["luks", "LuksEncryptor", "nova.volume.encryptors.luks.LuksEncryptor"],
)
def test_a_fixed_key(make_keys, provider):
    encryption = Encryption(provider=provider, key_id=FIXED_KEY_ID)
    keys = make_keys("fixed_key = 00FF")
    assert keys.passphrase(CALL, encryption) == b"00ff"


@pytest.mark.parametrize(
    "provider", ["luks2", "plain", "Luks2Encryptor", None]
)
def test_what_qemu_cannot_decrypt(make_keys, provider):
    encryption = Encryption(provider=provider, key_id=KEY_ID)
    with pytest.raises(Conflict, match="cannot decrypt"):
        make_keys("fixed_key = 00").passphrase(CALL, encryption)


def test_a_bad_fixed_key_is_not_shown(make_keys):
    with pytest.raises(ConfigurationError, match="hexadecimal") as caught:
        make_keys("fixed_key = sesame").passphrase(CALL, FIXED)
    assert "sesame" not in str(caught.value)


def test_the_users_token_or_else_ours(make_keys, server, caplog):
    caplog.set_level("DEBUG")
    keys = make_keys()
    user = Call("req-1", auth=token_endpoint.Token(server.url, "theirs"))
    for call in (user, CALL):
        assert keys.passphrase(call, LUKS) == b"00ff10ab" * 8
    assert server.tokens == ["theirs", "ours"]
    assert "00ff10ab" not in caplog.text


def test_a_passphrase_is_used_as_it_is(make_keys, server):
    server.kind, server.payload = "passphrase", b"open sesame"
    assert make_keys().passphrase(CALL, LUKS) == b"open sesame"


@pytest.mark.parametrize("backend", ["", "backend = barbican"])
def test_a_cloud_that_has_both_kinds_of_key(make_keys, backend):
    keys = make_keys("fixed_key = 00ff", backend)
    assert keys.passphrase(CALL, FIXED) == b"00ff"
    assert keys.passphrase(CALL, LUKS) == KEY.hex().encode()


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (401, ConfigurationError),
        (403, ConfigurationError),
        (404, Conflict),
        (503, Unavailable),
    ],
)
def test_refusals(make_keys, server, status, error):
    server.status = status
    with pytest.raises(error, match=KEY_ID):
        make_keys().passphrase(CALL, LUKS)


def test_a_fixed_key_that_is_not_set(make_keys):
    with pytest.raises(ConfigurationError, match="fixed_key"):
        make_keys().passphrase(CALL, FIXED)


def test_an_unknown_backend(make_keys):
    with pytest.raises(ConfigurationError, match="backend"):
        make_keys("backend = nonsense").passphrase(CALL, LUKS)


def test_without_castellan(make_keys, monkeypatch):
    for name in ("castellan", "castellan.key_manager"):
        monkeypatch.setitem(sys.modules, name, None)
    assert make_keys("fixed_key = 00").passphrase(CALL, FIXED) == b"00"
    with pytest.raises(ConfigurationError, match="install castellan"):
        make_keys().passphrase(CALL, LUKS)
