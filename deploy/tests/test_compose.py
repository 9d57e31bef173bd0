"""The shipped Dockerfile and compose file, on stand-in images that are made of Debian's packages."""

import json
import os
import runpy
import shutil
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).resolve().parents[1]
DEBIAN = Path(os.environ["DEBIAN_FILES"])
NAME = f"fitgrad-test-{os.getpid()}"
OPTIONS = "--env FrozenLake8x8-v1 --utility entropy --steps 3e9"


def test_the_dashboard_is_what_grafanas_sdk_builds():
    built = json.loads(runpy.run_path(str(DEPLOY / "grafana/dashboard.py"))["render"]())
    assert built == json.loads((DEPLOY / "grafana/fitgrad.json").read_text())
    source = yaml.safe_load((DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text())["datasources"][0]
    assert {panel["datasource"]["uid"] for panel in built["panels"]} == {source["uid"]}


def test_ports_are_published_on_loopback_only():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    assert [port[:10] for service in services for port in service.get("ports", [])] == ["127.0.0.1:"] * 2


def test_the_alerts_fire_when_they_should(run):
    assert "SUCCESS" in run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", DEPLOY / "tests/alerts.yml")


@pytest.fixture
def compose(run, fitgrad, tmp_path):
    root = tmp_path / "root"
    for folder in ("bin", "lib", "lib64"):
        shutil.copytree(DEBIAN / folder, root / folder, symlinks=True)
    (root / "bin/sh").symlink_to("busybox")

    def image(kind, *changes):
        run("tar", "-C", root, "-cf", tmp_path / "image.tar", ".")
        run(
            "docker",
            "import",
            "--change=ENV PATH=/bin",
            *(f"--change={change}" for change in changes),
            tmp_path / "image.tar",
            f"{NAME}:{kind}",
        )
        return f"{NAME}:{kind}"

    env = os.environ | {"BASE_IMAGE": image("base"), "GRAFANA_IMAGE": image("grafana", 'CMD ["busybox", "sleep", "3600"]')}
    shutil.copy(DEBIAN / "usr/bin/prometheus", root / "bin")
    env["PROMETHEUS_IMAGE"] = image("prometheus", 'ENTRYPOINT ["prometheus"]')
    # The builder's `cargo` hands over the program that is built already.
    shutil.copy(fitgrad, root / "built")
    (root / "bin/cargo").write_text("#!/bin/sh\nmkdir -p target/release && busybox cp /built target/release/fitgrad\n")
    (root / "bin/cargo").chmod(0o755)
    (root / "bin/mkdir").symlink_to("busybox")
    env |= {"BUILDER_IMAGE": image("builder"), "FITGRAD_IMAGE": f"{NAME}:fitgrad", "FITGRAD_OPTIONS": OPTIONS}
    env |= {"PROMETHEUS_PORT": "0", "GRAFANA_PORT": "0", "ACTORS": "3"}
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]

    def compose(*arguments):
        return run(*program, "-p", NAME, "-f", DEPLOY / "compose.yaml", *arguments, env=env).strip()

    yield compose
    print(compose("logs", "--tail=20"))
    compose("down", "--volumes", "--timeout=1")
    run("docker", "rmi", *run("docker", "images", "--format={{.Repository}}:{{.Tag}}", NAME).split())


def test_a_cluster_survives_a_kill_a_pause_and_a_cut(compose, run, eventually, fitgrad, tmp_path):
    compose("up", "--detach")
    address, learner, actors = (
        compose("port", "prometheus", "9090"),
        compose("ps", "-q", "learner"),
        compose("ps", "-q", "actor").split(),
    )
    assert run("docker", "inspect", "--format={{.Config.User}}", learner).startswith("10001")
    assert "prometheus:9090" in run(
        "docker", "exec", compose("ps", "-q", "grafana"), "busybox", "cat", "/etc/grafana/provisioning/datasources/prometheus.yml"
    )

    def query(expression):
        with urllib.request.urlopen(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}") as answer:
            return json.load(answer)["data"]["result"]

    def goes_on():
        steps = eventually(lambda: query("fitgrad_steps_total"))[0]["value"][1]
        eventually(lambda: query(f"fitgrad_steps_total > {steps} or fitgrad_finished == 1"))

    eventually(lambda: query("fitgrad_actors_connected == 3"))
    for fault in (["pause", actors[0]], ["network", "disconnect", f"{NAME}_default", actors[1]], ["kill", learner]):
        goes_on()
        run("docker", *fault)
    run("docker", "start", learner)
    goes_on()
    run("docker", "unpause", actors[0])
    run("docker", "network", "connect", f"{NAME}_default", actors[1])
    for panel in json.loads((DEPLOY / "grafana/fitgrad.json").read_text())["panels"]:
        for target in panel["targets"]:
            eventually(lambda target=target: query(target["expr"]))

    run(fitgrad, "train", *OPTIONS.split(), "--out", tmp_path / "calm")
    eventually(lambda: query("fitgrad_finished == 1"))
    assert run("docker", "wait", *actors).split() == ["0"] * 3
    run("docker", "cp", f"{learner}:/data/run", tmp_path / "run")
    assert json.loads((tmp_path / "run/result.json").read_text())["resumed_from_steps"] > 0
    assert (tmp_path / "run/policy.safetensors").read_bytes() == (tmp_path / "calm/policy.safetensors").read_bytes()
