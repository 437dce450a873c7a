"""Something changes and nothing is wrong, so there must be no finding."""

import time

from incidents import disturbs_others
from programs import Bank, Chain, Nginx, Postgres, Redis, Vault
from support import wait_for


def test_a_busy_pool_goes_quiet(stage):
    client = Bank(stage).client()
    stage.settle("server", client)
    client.stop()
    assert stage.expect_none("server")["state"] == "calm"


def test_a_checkpoint_runs_beside_writes(stage):
    database = Postgres(stage, "-c", "checkpoint_timeout=45")
    stage.settle("server", database.client(30, "tpcb-like"))
    stage.expect_none("server")


def test_a_server_reloads_as_traffic_triples(stage):
    nginx = Nginx(stage)
    client = nginx.client()
    stage.settle("server", client)
    nginx.reload()
    client.rate *= 3
    stage.expect_none("server")


def test_go_gets_three_times_the_traffic(stage):
    client = Vault(stage).client(100)
    stage.settle("server", client)
    client.rate *= 3
    stage.expect_none("server")


def test_a_server_saves_in_the_background(stage):
    redis = Redis(stage)
    stage.settle("server", redis)
    redis.repeat(20, "bgsave")
    stage.expect_none("server")


def test_a_chain_goes_idle(stage):
    chain = Chain(stage)
    chain.client.stop()
    assert chain.expect_none()["state"] == "calm"


def test_a_chain_gets_long_polls(stage):
    chain = Chain(stage)
    for _ in range(4):
        chain.keep_asking("poll")
    assert "typically" in chain.expect_none()["speed"]


def test_a_chain_gets_a_stream(stage):
    chain = Chain(stage)
    chain.keep_asking("stream")
    assert any("Timing leaves out" in text for text in chain.expect_none()["unjudged"])


@disturbs_others
def test_a_chain_gets_five_times_the_traffic(stage):
    chain = Chain(stage)
    chain.client.rate *= 6  # wrk's pauses follow its answers
    chain.expect_none()


@disturbs_others
def test_the_same_work_comes_seven_times_as_often(stage):
    client = Bank(stage).client(100)
    stage.settle("server", client)
    time.sleep(20)  # traffic is compared with a whole window after the start has settled
    client.rate *= 8  # wrk's pauses follow its answers
    assert "more work" in " ".join(stage.expect_none("server")["context"])


@disturbs_others
def test_a_database_gets_ten_times_the_queries(stage):
    database = Postgres(stage)
    stage.settle("server", database.client(100))
    database.client(900)
    stage.expect_none("server")


@disturbs_others
def test_a_program_loads_serves_and_restarts(stage):
    bank = Bank(stage, "load")
    time.sleep(25)
    bank.client()
    wait_for(lambda: stage.answer("server"))
    stage.expect_none("server", 45)
    bank.restart("load")
    assert "It started at" in " ".join(stage.expect_none("server", 75)["context"])
