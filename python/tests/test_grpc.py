"""The learner, as another gRPC implementation sees it."""

import subprocess
import time

import grpc
import pytest
import tomllib
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

PROTOCOL = "6"


@pytest.fixture
def learner(scratch):
    process = subprocess.Popen("fitgrad learner --env Taxi-v4 --steps 1000 --out run".split())  # noqa: SIM905
    while not (scratch / "run/join.toml").exists():
        assert process.poll() is None
        time.sleep(0.01)
    join = tomllib.loads((scratch / "run/join.toml").read_text())
    options = [("grpc.ssl_target_name_override", "fitgrad"), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(join["address"], grpc.ssl_channel_credentials(join["certificate"].encode()), options) as channel:
        yield channel, ("authorization", f"Bearer {join['token']}"), process
    process.kill()


def work(channel, frames, *metadata):
    return list(channel.stream_stream("/fitgrad.v1.Learner/Work")(iter(frames), metadata=metadata, timeout=60))


def test_health_is_open_and_reflection_needs_the_token(learner):
    channel, token, _ = learner
    assert (
        health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
        == health_pb2.HealthCheckResponse.SERVING
    )
    reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    question = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
    assert b"fitgrad.v1.Learner" in next(reflect(iter([question]), metadata=[token]))
    with pytest.raises(grpc.RpcError, match="token"):
        next(reflect(iter([question])))


def test_pythons_reflection_client_finds_the_typed_messages(learner):
    channel, token, _ = learner

    def ask(metadata=(token,), **question):
        questions = iter([reflection_pb2.ServerReflectionRequest(**question)])
        return next(reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(questions, metadata=metadata))

    assert "fitgrad.v1.Learner" in str(ask(list_services=""))
    assert b"parameters" in ask(file_containing_symbol="fitgrad.v1.Network").file_descriptor_response.file_descriptor_proto[0]
    with pytest.raises(grpc.RpcError, match="token"):
        ask((), list_services="")


def test_strangers_and_other_versions_get_only_a_message(learner):
    channel, token, _ = learner
    with pytest.raises(grpc.RpcError, match="token is missing"):
        work(channel, [], ("fitgrad-protocol", PROTOCOL))
    with pytest.raises(grpc.RpcError, match=f"protocol {PROTOCOL} and the actor 0"):
        work(channel, [], token, ("fitgrad-protocol", "0"))


def test_a_malformed_report_does_not_stop_the_run(learner):
    channel, token, process = learner
    work(channel, [b"\x0a\x03\xff\xff\xff\x10\x01"], token, ("fitgrad-protocol", PROTOCOL))
    subprocess.run(["fitgrad", "actor", "--join", "run"], check=True, timeout=120)
    assert process.wait(120) == 0
