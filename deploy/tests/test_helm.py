"""The chart, linted and then installed on a real API server. There is no kubelet, so no pod starts."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

CHART = Path(__file__).resolve().parents[1] / "helm/fitgrad"


@pytest.fixture
def values(run, fitgrad, tmp_path):
    run(fitgrad, "credentials", "--advertise", "demo-learner:7700", "--out", tmp_path)
    return [f"--set-file=secret.{name}={tmp_path}/{name}.toml" for name in ("credentials", "join")]


def test_the_chart_passes_lint(run, values):
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, *values, "--set=serviceMonitor=true")


def test_an_api_server_accepts_the_chart(run, eventually, namespace, values, tmp_path):
    (tmp_path / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", tmp_path / "key.pem", "2048")
    server = (
        "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --cert-dir=certs "
        "--endpoint-reconciler-type=none --token-auth-file=tokens.csv --service-cluster-ip-range=10.0.0.0/24 "
        "--service-account-issuer=test --service-account-key-file=key.pem --service-account-signing-key-file=key.pem"
    )
    with open(tmp_path / "servers.log", "w") as log:
        for command in ("etcd --data-dir=etcd", server):
            subprocess.Popen([*namespace, *command.split()], cwd=tmp_path, stdout=log, stderr=log)
    helm = [
        *namespace,
        "helm",
        "--kube-apiserver=https://127.0.0.1:6443",
        "--kube-token=test-token",
        "--kube-insecure-skip-tls-verify",
    ]
    env = os.environ | {"KUBECONFIG": str(tmp_path / "none")}
    eventually(lambda: run(*helm, "upgrade", "--install", "demo", CHART, *values, env=env))
    # The server refuses a new size for the volume, so the chart keeps the one that it has.
    run(*helm, "upgrade", "demo", CHART, *values, "--set=actors.replicas=64,learner.storage=9Gi", env=env)
    stored = run(*helm, "status", "demo", "--output=json", env=env)
    assert json.loads(stored)["info"]["status"] == "deployed" and "replicas: 64" in stored
    assert "podManagementPolicy: Parallel" in stored and "4Gi" in stored


def test_a_users_options_replace_the_demonstration_and_may_be_maps(run, values, fitgrad, tmp_path):
    def arguments(*more):
        objects = yaml.safe_load_all(run("helm", "template", "demo", CHART, *values, *more))
        learner = next(item for item in objects if item and item["kind"] == "StatefulSet")
        return learner["spec"]["template"]["spec"]["containers"][0]["args"][8:]

    assert arguments() == ["--env=FrozenLake8x8-v1", "--parallel=4", "--steps=2e10", "--utility=entropy"]
    options = {"env": "FrozenLake-v1", "limit": {"cost": 0.9}, "range": {"cost": [0, 1]}, "steps": 20000, "horizon": None}
    given = arguments(f"--set-json=options={json.dumps(options)}", "--set=actors.replicas=3")
    assert given == ["--env=FrozenLake-v1", "--limit=cost=0.9", "--parallel=3", "--range=cost=0:1", "--steps=20000"]
    run(fitgrad, "train", *given, "--out", tmp_path / "run")
    assert arguments("--set=options.utility.entropy=2,options.parallel=9")[1:] == ["--parallel=9", "--utility=entropy:2"]


def test_the_rendered_commands_train_together(run, eventually, namespace, fitgrad, tmp_path):
    run(fitgrad, "credentials", "--advertise", "127.0.0.1:7700", "--out", tmp_path / "made")
    secrets = [f"--set-file=secret.{name}={tmp_path}/made/{name}.toml" for name in ("credentials", "join")]
    options = "--set-json=options=" + json.dumps({"steps": 2_000_000, "utility": ["reward", "entropy:0.1"], "quiet": True})
    objects = {
        item["kind"]: item for item in yaml.safe_load_all(run("helm", "template", "demo", CHART, *secrets, options)) if item
    }
    (tmp_path / "secret").mkdir()
    for name, text in objects["Secret"]["data"].items():
        (tmp_path / "secret" / name).write_bytes(base64.b64decode(text))
    for kind in ("StatefulSet", "Deployment"):
        arguments = objects[kind]["spec"]["template"]["spec"]["containers"][0]["args"]
        subprocess.Popen([*namespace, fitgrad, *(argument.replace("=/", f"={tmp_path}/") for argument in arguments)])
    assert json.loads(eventually((tmp_path / "data/run/result.json").read_text))["steps"] >= 2_000_000
