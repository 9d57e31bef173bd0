"""The shipped Dockerfile and compose file, on stand-in images that are made of Debian's packages."""

import json
import os
import re
import runpy
import shutil
import sys
import sysconfig
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).resolve().parents[1]
DEBIAN = Path(os.environ["DEBIAN_FILES"])
COMPOSE = os.environ["COMPOSE"]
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


class Project:
    """The compose file, with images that are made of `root` as it is at the time."""

    def __init__(self, run, folder):
        self.run, self.folder, self.root = run, folder, folder / "root"
        for name in ("bin", "lib", "lib64"):
            shutil.copytree(DEBIAN / name, self.root / name, symlinks=True)
        for name in ("sh", "mkdir", "cp"):
            (self.root / "bin" / name).symlink_to("busybox")
        self.env = os.environ | {"FITGRAD_IMAGE": f"{NAME}:fitgrad", "PROMETHEUS_PORT": "0", "GRAFANA_PORT": "0"}

    def image(self, kind, *changes):
        self.run("tar", "-C", self.root, "-cf", self.folder / "image.tar", ".")
        changes = (f"--change={change}" for change in ("ENV PATH=/bin", *changes))
        self.run("docker", "import", *changes, self.folder / "image.tar", f"{NAME}:{kind.lower()}")
        self.env[f"{kind}_IMAGE"] = f"{NAME}:{kind.lower()}"

    def script(self, name, text):
        (self.root / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.root / "bin" / name).chmod(0o755)

    def __call__(self, *arguments):
        # Today's Compose builds only through Buildx, so that is left to version 1 where it is installed.
        program = shutil.which("docker-compose") if arguments[0] == "build" else COMPOSE
        return self.run(program, "-p", NAME, *arguments, env=self.env, cwd=DEPLOY).strip()


@pytest.fixture
def compose(run, tmp_path):
    yield (project := Project(run, tmp_path))
    print(project("logs", "--tail=20"))
    project("down", "--volumes", "--timeout=1")
    run("docker", "rmi", *run("docker", "images", "--format={{.Repository}}:{{.Tag}}", NAME).split())


def test_the_project_is_called_fitgrad(run):
    assert json.loads(run(COMPOSE, "-f", DEPLOY / "compose.yaml", "config", "--format=json"))["name"] == "fitgrad"


def test_the_python_image_trains_a_gymnasium_task(compose, run, eventually, tmp_path):
    # The builder's `pip` hands over the wheel that is built already.
    shutil.copytree(os.environ["WHEELS"], compose.root / "built")
    compose.script("apt-get", "true")
    compose.script("pip", "cp -r /built /wheels")
    compose.image("BUILDER")
    shutil.rmtree(compose.root / "built")
    # This machine's Python, with the libraries that it loads and the wheel's requirements.
    home, unused = compose.root / sys.base_prefix.lstrip("/"), shutil.ignore_patterns("site-packages", "test", "*.a")
    library = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(library, compose.root / library.relative_to("/"), ignore=unused)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    packages.mkdir(parents=True)
    for name in ("pip", "numpy", "gymnasium", "cloudpickle", "farama_notifications", "typing_extensions"):
        run("cp", "-r", *Path(sysconfig.get_path("purelib")).glob(f"{name}*"), packages)
    program = Path(sys.executable).resolve()
    loaded = run("ldd", program, *library.glob("lib-dynload/*.so"), *packages.glob("numpy/_core/_multiarray_umath*.so"))
    for path in {program, *map(Path, re.findall(r"=> (/\S+)", loaded))}:
        if tmp_path not in path.parents and not (copy := compose.root / path.relative_to("/")).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    (compose.root / "bin/python3").symlink_to(program)
    (compose.root / "tmp").mkdir(exist_ok=True)
    compose.image("PYTHON")

    compose.env |= {"DOCKERFILE": "Dockerfile.python", "FITGRAD_OPTIONS": "--env gym:Acrobot-v1 --steps 3000"}
    compose("build")
    compose("up", "--detach", "learner", "actor")
    assert run("docker", "wait", *compose("ps", "--all", "-q", "actor").split()).split() == ["0"] * 2
    compose("cp", "learner:/data/run", tmp_path)
    assert json.loads((tmp_path / "run/result.json").read_text())["stopped"] == "steps"


def test_a_cluster_survives_a_kill_a_pause_and_a_cut(compose, run, eventually, fitgrad, tmp_path):
    compose.image("BASE")
    compose.image("GRAFANA", 'CMD ["busybox", "sleep", "3600"]')
    shutil.copy(DEBIAN / "usr/bin/prometheus", compose.root / "bin")
    compose.image("PROMETHEUS", 'ENTRYPOINT ["prometheus"]')
    # The builder's `cargo` hands over the program that is built already.
    shutil.copy(fitgrad, compose.root / "built")
    compose.script("cargo", "mkdir -p target/release && cp /built target/release/fitgrad")
    compose.image("BUILDER")
    compose.env |= {"FITGRAD_OPTIONS": OPTIONS, "ACTORS": "2"}
    compose("build")
    compose("up", "--detach")
    compose("up", "--detach", "--no-recreate", "--scale", "actor=3")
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
            eventually(lambda target=target: query(target["expr"].replace("$__rate_interval", "1m")))

    run(fitgrad, "train", *OPTIONS.split(), "--parallel=2", "--out", tmp_path / "calm")
    eventually(lambda: query("fitgrad_finished == 1"))
    assert run("docker", "wait", *actors).split() == ["0"] * 3
    compose("cp", "learner:/data/run", tmp_path)
    assert json.loads((tmp_path / "run/result.json").read_text())["resumed_from_steps"] > 0
    assert (tmp_path / "run/policy.safetensors").read_bytes() == (tmp_path / "calm/policy.safetensors").read_bytes()
