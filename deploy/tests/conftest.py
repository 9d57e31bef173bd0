import os
import subprocess
import time

import pytest


@pytest.fixture(scope="session")
def fitgrad():
    return os.environ["FITGRAD"]


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed, and returns what it printed."""

    def run(*command, **options):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run


@pytest.fixture(scope="session")
def eventually():
    """Waits until a call returns something. The deadline only keeps a broken test from hanging."""

    def eventually(call):
        deadline = time.monotonic() + 300
        while True:
            try:
                if found := call():
                    return found
                assert time.monotonic() < deadline, "it never happened"
            except (OSError, AssertionError):
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    return eventually


@pytest.fixture
def namespace(run):
    """The prefix that runs a command in a new network namespace, which has only loopback."""
    name = f"fitgrad-{os.getpid()}"
    run("ip", "netns", "add", name)
    run("ip", "-n", name, "link", "set", "lo", "up")
    # The resolver returns no address to a host that has only 127.0.0.1.
    run("ip", "-n", name, "address", "add", "127.0.0.2/8", "dev", "lo")
    yield ["nsenter", f"--net=/run/netns/{name}"]
    subprocess.run(["kill", "-KILL", *run("ip", "netns", "pids", name).split()], capture_output=True)
    run("ip", "netns", "delete", name)
