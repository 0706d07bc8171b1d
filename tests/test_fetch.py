"""Downloads from a loopback server that misbehaves as real ones do. Waits are recorded, and never slept."""

import hashlib
import random
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from mtl_sed.core.errors import UserError
from mtl_sed.io import fetch as fetching
from mtl_sed.io.fetch import WAITS, fetch

SIZE = 8 * fetching.CHUNK_BYTES
HALF = SIZE // 2
CONTENT, NEW_CONTENT = (random.Random(seed).randbytes(SIZE) for seed in (1, 2))
WELL_BEHAVED = {
    "content": CONTENT,
    "status": None,  # An error to answer with.
    "headers": {},
    "version": "ETag",  # The header that tells one content from another, if any.
    "ranges": True,
    "if_range": True,
    "longest_range": SIZE,
    "states_length": True,
    "drop_after": None,  # How many bytes of the body are sent before the connection closes.
    "stall": False,  # Whether it stays open and silent instead.
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append(self.headers)
        how = SimpleNamespace(**WELL_BEHAVED | site.always | (site.script.pop(0) if site.script else {}))
        status, headers, body = self.answer(how)
        self.send_response(status)
        for name, value in (headers | ({"Content-Length": len(body)} if how.states_length else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: how.drop_after])
        if how.stall:
            site.closing.wait()

    def answer(self, how):
        if self.headers["User-Agent"].lower().startswith("python"):
            return 403, {}, b"Name yourself."
        if how.status:
            return how.status, how.headers, b"This is not the file."
        number, size = how.content[0], len(how.content)
        version = {"ETag": f'"{number}"', "Last-Modified": formatdate(number, usegmt=True)}.get(how.version)
        headers = {how.version: version} if version else {}
        changed = how.if_range and self.headers.get("If-Range", version) != version
        if "Range" not in self.headers or not how.ranges or changed:
            return 200, headers, how.content
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        if start >= size:
            return 416, {"Content-Range": f"bytes */{size}"}, b""
        body = how.content[start : start + how.longest_range]
        return 206, headers | {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{size}"}, body

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    """`script` says how each of the next answers differs from `WELL_BEHAVED`, and `always` how all of them do."""
    site = SimpleNamespace(script=[], always={}, requests=[], waits=[], closing=threading.Event())
    monkeypatch.setattr(fetching, "sleep", site.waits.append)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.site, site.url = site, f"http://127.0.0.1:{http.server_port}/file.zip"
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.closing.set()
        http.shutdown()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "downloads" / "file.zip"


def checksum_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def starts(site):
    """The byte from which each request asked for the file."""
    return [int(headers.get("Range", "bytes=0-")[6:-1]) for headers in site.requests]


def assert_holds_only(path, content):
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == content


def leave_half(site, path, checksum=None):
    """Run a command that gets half of the file and then gives up."""
    site.script = [{"drop_after": HALF}, *[{"status": 503}] * len(WAITS)]
    with pytest.raises(UserError, match=f"503.*same command resumes from the {HALF:,} bytes"):
        fetch(site.url, checksum, path)
    assert not path.exists()
    site.requests.clear()


@pytest.mark.parametrize("checksum", [checksum_of(CONTENT), None], ids=["checksum", "none"])
@pytest.mark.parametrize("version", ["ETag", "Last-Modified"])
def test_the_program_names_itself_and_resumes_a_connection_dropped_halfway(version, checksum, site, path):
    site.script, site.always = [{"drop_after": HALF}], {"version": version}
    fetch(site.url, checksum, path)
    assert_holds_only(path, CONTENT)
    assert starts(site) == [0, HALF]
    assert all(headers["User-Agent"].startswith("mtl-sed") for headers in site.requests)


def test_the_server_does_refuse_the_default_agent_and_a_refusal_is_not_retried(site, path, monkeypatch):
    monkeypatch.setattr(fetching, "_user_agent", fetching.requests.utils.default_user_agent)
    with pytest.raises(UserError, match="403 Forbidden"):
        fetch(site.url, None, path)
    assert len(site.requests) == 1


def test_a_missing_file_is_not_retried_and_a_copy_put_in_its_place_is_used(site, path):
    site.always = {"status": 404}
    with pytest.raises(UserError, match=f"404 Not Found.*can be put at {path}$"):
        fetch(site.url, checksum_of(CONTENT), path)
    path.write_bytes(CONTENT)
    fetch(site.url, checksum_of(CONTENT), path)
    assert len(site.requests) == 1 and not site.waits


def test_a_damaged_copy_is_replaced(site, path):
    path.parent.mkdir()
    path.write_bytes(CONTENT[:HALF])
    fetch(site.url, checksum_of(CONTENT), path)
    assert_holds_only(path, CONTENT)


def test_the_next_command_resumes_also_through_a_redirect(site, path):
    leave_half(site, path)
    site.script = [{"status": 302, "headers": {"Location": "/moved.zip"}}]
    fetch(site.url, None, path)
    assert_holds_only(path, CONTENT)
    assert starts(site) == [HALF, HALF]


def test_a_server_that_ignores_ranges_sends_the_whole_file_again(site, path):
    site.script, site.always = [{"drop_after": HALF}], {"ranges": False}
    fetch(site.url, None, path)
    assert_holds_only(path, CONTENT)


@pytest.mark.parametrize("content", [NEW_CONTENT, NEW_CONTENT[:100]], ids=["as_long", "shorter_than_the_part"])
@pytest.mark.parametrize("if_range", [True, False])
def test_two_versions_of_a_file_are_never_joined(content, if_range, site, path):
    leave_half(site, path)
    site.always = {"content": content, "if_range": if_range}
    fetch(site.url, None, path)
    assert_holds_only(path, content)


@pytest.mark.parametrize("checksum, expected", [(checksum_of(NEW_CONTENT), [0, HALF, 0]), (None, [0, 0])])
def test_a_file_without_a_version_is_resumed_only_if_a_checksum_would_show_a_change(checksum, expected, site, path):
    site.script = [{"drop_after": HALF, "content": CONTENT}]
    site.always = {"version": None, "content": NEW_CONTENT}
    fetch(site.url, checksum, path)
    assert_holds_only(path, NEW_CONTENT)
    assert starts(site) == expected


def test_a_resumed_file_with_the_wrong_checksum_gets_one_more_try(site, path):
    site.script = [{"drop_after": HALF}, {}] * 2
    with pytest.raises(UserError, match="does not match its checksum"):
        fetch(site.url, checksum_of(NEW_CONTENT), path)
    assert starts(site) == [0, HALF, 0, HALF] and not list(path.parent.iterdir())


def test_a_part_that_was_whole_when_its_command_was_killed_is_kept(site, path):
    leave_half(site, path)
    path.with_name("file.zip.part").write_bytes(CONTENT)
    fetch(site.url, None, path)
    assert_holds_only(path, CONTENT)
    assert starts(site) == [SIZE]


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(status, site, path):
    asked = ["30", formatdate(time.time() + 100, usegmt=True), "soon"]
    site.script = [{"status": status, "headers": {"Retry-After": wait}} for wait in asked]
    fetch(site.url, None, path)
    assert_holds_only(path, CONTENT)
    assert site.waits == [30, pytest.approx(100, abs=20), WAITS[2]]


def test_a_wait_of_hours_is_left_to_the_user(site, path):
    site.always = {"status": 429, "headers": {"Retry-After": "7200"}}
    with pytest.raises(UserError, match="asks for a wait of 120 minutes"):
        fetch(site.url, None, path)
    assert not site.waits


def test_a_stalled_connection_is_dropped_and_resumed(site, path, monkeypatch):
    monkeypatch.setattr(fetching, "STALL_SECONDS", 0.2)
    site.script = [{"drop_after": HALF, "stall": True}]
    fetch(site.url, None, path)
    assert_holds_only(path, CONTENT)
    assert starts(site)[-1] == HALF


def test_tries_go_on_while_they_make_progress(site, path):
    site.always = {"drop_after": SIZE // 8}
    fetch(site.url, None, path)
    assert_holds_only(path, CONTENT)
    assert site.waits == [WAITS[0]] * 7


def test_tries_end_when_they_get_no_further(site, path):
    site.always = {"drop_after": HALF, "ranges": False}
    with pytest.raises(UserError, match="connection failed"):
        fetch(site.url, None, path)
    assert site.waits == list(WAITS) and not path.exists()


def test_a_server_that_is_down_is_tried_again_and_then_named(site, path):
    with socket.socket() as closed, pytest.raises(UserError, match=r"could not be fetched \(.*Connection refused\)"):
        closed.bind(("127.0.0.1", 0))
        fetch(f"http://127.0.0.1:{closed.getsockname()[1]}/file.zip", None, path)
    assert site.waits == list(WAITS)


@pytest.mark.parametrize(
    "server",
    [{"states_length": False}, {"states_length": False, "ranges": False}, {"longest_range": SIZE // 8}],
    ids=["no_length", "no_length_or_ranges", "short_ranges"],
)
@pytest.mark.parametrize("sent", [0, HALF])
def test_a_short_body_is_noticed_without_a_checksum(server, sent, site, path):
    site.script, site.always = [{"drop_after": sent}], server
    fetch(site.url, None, path)
    assert_holds_only(path, CONTENT)
