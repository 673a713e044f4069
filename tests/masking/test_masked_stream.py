"""The command's standard error masks a secret however it is split, and loses nothing else."""

import io
import json
import threading

import pytest

from support import eventually
from support.bodies import output_of
from taskglass_cli import _masked_stream
from taskglass_cli._masked_stream import MaskedStream
from taskglass_cli._secrets import mask_output


@pytest.fixture
def stream():
    return MaskedStream(io.StringIO())


@pytest.fixture
def patient(monkeypatch):
    """So that a busy machine cannot release half a line."""
    monkeypatch.setattr(_masked_stream, "HOLD_SECONDS", 60)


@pytest.mark.parametrize(
    "line",
    [
        "password: Zq7xW9\n",
        "Authorization: Bearer Zq7xW9\n",
        "sqlplus scott/Zq7xW9@db\n",
        "refused gh" + "p_" + "Zq7xW9" * 6 + "\n",
        '{"value": "Zq7xW9", "name": "password", "token": 7}\n',
    ],
    ids=["named", "header", "login", "prefix", "json"],
)
def test_a_line_is_masked_as_a_whole(stream, patient, line):
    for character in line:
        stream.write(character)
    assert stream.getvalue() == mask_output(line) != line


@pytest.mark.parametrize(
    ("pieces", "shown"),
    [
        (["password: ", "Zq7", "xW9", "\n", "all done\n"], "password: ***\nall done\n"),
        (["pg://me:", "Zq7xW9", "@db\n"], "pg://me:***@db\n"),
        (["password:\n", "Zq7xW9\n", "done\n"], "password:\n***\ndone\n"),
        (["token=[\n", "this is another message\n"], "token=***this is another message\n"),
        ([".", ".", ".", "\n", "1\n", "1\n"], "...\n1\n1\n"),
    ],
)
def test_what_was_flushed_still_names_the_secret(stream, pieces, shown):
    for piece in pieces:
        print(piece, end="", file=stream, flush=True)
    assert stream.getvalue() == shown


def test_a_private_key_that_is_printed_line_by_line(stream):
    kind = "PRIVATE" + " KEY"
    for line in f"-----BEGIN {kind}-----", *["Zq7xW9" * 10] * 200, f"-----END {kind}-----", "done":
        print(line, file=stream)
    assert stream.getvalue() == f"-----BEGIN {kind}-----***-----END {kind}-----\ndone\n"


@pytest.mark.parametrize("indent", [None, 2])
def test_json_that_is_dumped_in_pieces(stream, indent):
    json.dump({"user": "me", "password": "Zq7xW9", "n": 1}, stream, indent=indent)
    stream.flush()
    assert json.loads(stream.getvalue()) == {"user": "me", "password": "***", "n": 1}


def test_another_threads_line_and_flush_do_not_come_between(stream, patient):
    stream.write("password: ")
    other = threading.Thread(target=lambda: print("all is well", file=stream, flush=True))
    other.start()
    other.join()
    stream.write("Zq7xW9\n")
    assert stream.getvalue() == "all is well\npassword: ***\n"


def test_an_unfinished_line_comes_out_by_itself(stream):
    threading.Thread(target=stream.write, args=["password: Zq7xW9"]).start()
    eventually(lambda: stream.getvalue() == "password: ***")


def test_unfinished_lines_come_out_at_the_exit_and_once_despite_a_fork():
    source = """
        import os, sys, threading, warnings
        from taskglass_cli._masked_stream import MaskedStream

        warnings.simplefilter("ignore")
        sys.stdout = MaskedStream(sys.stdout)
        sys.stdout.write("main ")
        if os.fork() == 0:
            sys.exit()
        os.wait()
        threading.Thread(target=sys.stdout.write, args=["thread "]).start()
    """
    assert sorted(output_of(source).split()) == ["main", "thread"]
