"""Something goes wrong, the client feels it, and the first finding must name the cause."""

import json
import os
import re
import signal

from programs import Bank, Chain, Depot, Kiosk, Nginx, Postgres, Redis, Shop, Vault
from support import BUILD, get, values, wait_for


def disturbs_others(drill):
    """It burns CPU or loads the disk, so it has a CPU to itself. The others run side by side."""
    drill.disturbs_others = True
    return drill


def break_bank(stage, fault, cause, function):
    bank = Bank(stage)
    client = bank.client()
    latency = stage.settle("server", client)
    bank.fault(fault)
    finding = stage.expect("server", client, latency, cause, function)
    client.stop()
    return finding


def test_a_deadlock_is_told_alike_everywhere(stage):
    finding = break_bank(stage, "deadlock", "stuck", "update_balance")
    assert "serve_client;handle_transfer;update_balance;" in finding["evidence"]["stack"]
    url, unit = stage.exporter.url, stage.unit("server")

    def agree():
        found = stage.answer("server")["findings"][0]
        page = re.sub("<[^>]*>", "", get(f"{url}workload?unit={unit}"))
        labels = (f'unit="{unit}"', 'cause="stuck"', 'function="update_balance"')
        assert values(get(f"{url}metrics"), "perf_cgroup_finding", *labels) == [found["seconds_per_second"]]
        assert found["text"] in page and found["text"] in re.sub("<[^>]*>", "", get(url))
        return found["text"] in get(f"{url}why")

    wait_for(agree, pause=1)  # the figures move between the requests
    line = f'msg="finding begins" workload="{unit}" .* function="update_balance"'
    assert re.search(line, stage.exporter.log.read_text())

    stage.kill("server")
    line = f'msg="finding ends" workload="{unit}" .* cause="stuck"'
    wait_for(lambda: re.search(line, stage.exporter.log.read_text()), pause=1)
    assert not values(get(f"{url}metrics"), "perf_cgroup_finding", f'unit="{unit}"', 'cause="stuck"')
    assert stage.answer("server")["unjudged"] == ["It has no threads."]
    then = json.loads(get(f"{url}why?format=json&unit={unit}&at={finding['evidence']['last_seen']}"))
    assert "update_balance" in [found.get("function") for found in then["workloads"][0]["findings"]]


def test_strangers_get_no_stack_and_with_max_functions_0_no_function(stage):
    stage.exporter = stage.lab.exporter("collectors: {profile: {max_functions: 0}}", "--collector.all")
    stage.callback(stage.exporter.stop)
    break_bank(stage, "deadlock", "stuck", "update_balance")
    for path in ("why", "why?format=json", "", f"workload?unit={stage.unit('server')}", "metrics"):
        stage.exporter.connection.close()
        stage.exporter.connection.request("GET", f"/{path}", headers={"X-Forwarded-For": "192.0.2.1"})
        text = stage.exporter.connection.getresponse().read().decode()
        assert "stuck" in text and "update_balance" not in text and "serve_client" not in text, path
    assert "finding begins" in stage.exporter.log.read_text()
    assert "update_balance" not in stage.exporter.log.read_text()


def test_a_mutex_is_held_20_seconds_at_a_time(stage):
    break_bank(stage, "long-holds", "stuck", "update_balance")


def test_a_pool_leaks_its_connections(stage):
    break_bank(stage, "leak", "stuck", "borrow_connection")


@disturbs_others
def test_a_release_syncs_in_each_request(stage):
    break_bank(stage, "audit", "disk", "write_audit_log")


def break_shop(stage, fault, cause, function, rate=100):
    shop = Shop(stage)
    client = shop.client(rate)
    latency = stage.settle("server", client)
    shop.fault(fault)
    stage.expect("server", client, latency, cause, function)


@disturbs_others
def test_python_gets_a_slow_function(stage):
    break_shop(stage, "slow", "function", "price_order")


@disturbs_others
def test_python_collects_ten_times_as_often(stage):
    break_shop(stage, "collect", "gc", "Shop.do_GET")


@disturbs_others
def test_python_has_a_thread_that_hogs_the_gil(stage):
    break_shop(stage, "hog", "gil", "rebuild_index", rate=200)


def break_depot(stage, fault, cause, function=None):
    depot = Depot(stage)
    client = depot.client(rate=100)
    latency = stage.settle("server", client)
    depot.fault(fault)
    stage.expect("server", client, latency, cause, function)


@disturbs_others
def test_java_gets_a_slow_method(stage):
    break_depot(stage, "slow", "function", "Depot.priceOrder")


@disturbs_others
def test_java_collects_ten_times_as_often(stage):
    break_depot(stage, "collect", "gc")


def test_java_leaks_the_connections_of_a_pool(stage):
    break_depot(stage, "leak", "stuck", "Depot.borrowConnection")


def break_kiosk(stage, fault, cause, function):
    kiosk = Kiosk(stage)
    client = kiosk.client(rate=100)
    latency = stage.settle("server", client)
    kiosk.fault(fault)
    stage.expect("server", client, latency, cause, function)


@disturbs_others
def test_node_gets_a_slow_function(stage):
    break_kiosk(stage, "slow", "function", "priceOrder")


@disturbs_others
def test_node_collects_ten_times_as_often(stage):
    break_kiosk(stage, "collect", "gc", "handle")


def test_a_backend_slows_down(stage):
    bank = Bank(stage)
    client = bank.client()
    latency = stage.settle("server", client)
    bank.fault("slow-answers", bank.ledger_port)
    finding = stage.expect("server", client, latency, "server", stage.unit("ledger"))
    assert [found["cause"] for found in stage.answer("server")["findings"]] == ["server"], finding


def test_a_chain_waits_for_a_lock_in_its_database(stage):
    chain = Chain(stage)
    chain.database.sql("BEGIN; LOCK pgbench_accounts; SELECT pg_sleep(600)")
    chain.expect("db", "is stuck in ProcSleep")


def test_a_chain_waits_for_its_hung_database(stage):
    chain = Chain(stage)
    for pid in stage.pids("db"):
        os.kill(pid, signal.SIGSTOP)
    chain.expect("db", "is stopped")


@disturbs_others
def test_a_chain_waits_for_a_slow_function_in_its_app(stage):
    chain = Chain(stage)
    chain.app.fault("slow-ranking")
    chain.expect("app", "takes more CPU in main.rankOffers")


def test_a_table_is_locked(stage):
    database = Postgres(stage)
    client = database.client()
    latency = stage.settle("server", client)
    database.sql("BEGIN; LOCK pgbench_accounts; SELECT pg_sleep(600)")
    stage.expect("server", client, latency, "stuck", "ProcSleep")


def test_a_policy_sleeps_in_each_query(stage):
    database = Postgres(stage)
    client = database.client()
    latency = stage.settle("server", client)
    database.sql(
        "ALTER TABLE pgbench_accounts RENAME TO accounts;"
        "CREATE VIEW pgbench_accounts AS SELECT accounts.* FROM accounts, pg_sleep(0.03)"
    )
    stage.expect("server", client, latency, "stuck", "pg_sleep")


def test_a_server_is_stopped(stage):
    redis = Redis(stage)
    latency = stage.settle("server", redis)
    redis.server.child.send_signal(signal.SIGSTOP)
    assert "stopped by a signal" in stage.expect("server", redis, latency, "stuck")["text"]


def test_go_waits_for_a_file_lock(stage):
    client = Vault(stage).client()
    latency = stage.settle("server", client)
    stage.start("backup", "flock", "index.lock", "sleep", 600)
    stage.expect("server", client, latency, "lock", "main.readIndex")


def test_a_deadlock_in_go_shows_in_its_requests(stage):
    vault = Vault(stage)
    client = vault.client()
    latency = stage.settle("server", client)
    vault.fault("deadlock")
    stage.expect("server", client, latency, "latency")
    assert any("Go program" in text for text in stage.answer("server")["unjudged"])


@disturbs_others
def test_a_restart_brings_a_slow_release(stage):
    bank = Bank(stage)
    client = bank.client()
    latency = stage.settle("server", client)
    bank.restart("slow-signature")
    stage.expect("server", client, latency, "function", "check_signature")


@disturbs_others
def test_an_index_is_lost(stage):
    database = Postgres(stage)
    client = database.client()
    latency = stage.settle("server", client)
    database.sql("ALTER TABLE pgbench_accounts DROP CONSTRAINT pgbench_accounts_pkey")
    stage.expect("server", client, latency, "function", "ExecScan")


@disturbs_others
def test_a_client_lists_all_keys(stage):
    redis = Redis(stage)
    latency = stage.settle("server", redis)
    redis.repeat(0.02, "keys", "*nothing*")
    stage.expect("server", redis, latency, "function", "keysCommand")


@disturbs_others
def test_a_reload_turns_compression_on(stage):
    nginx = Nginx(stage)
    client = nginx.client()
    latency = stage.settle("server", client)
    nginx.reload("gzip on; gzip_types *; gzip_comp_level 9;")
    stage.expect("server", client, latency, "function", "deflate")


@disturbs_others
def test_go_hashes_more(stage):
    vault = Vault(stage)
    client = vault.client()
    latency = stage.settle("server", client)
    vault.fault("more-rounds")
    finding = stage.expect("server", client, latency, "function")
    assert "main.deriveKey" in finding["evidence"]["stack"] and re.search("sha256|deriveKey", finding["function"])


@disturbs_others
def test_a_batch_job_takes_the_cpu(stage):
    client = Bank(stage).client()
    latency = stage.settle("server", client)
    for _ in range(8):
        stage.start("batch", BUILD / "tests/workload", "", -1, "burn", 600000)
    stage.expect("server", client, latency, "neighbour", stage.unit("batch"))
    batch = stage.answer("batch")
    assert stage.unit("server") in batch["victims"] and "neighbour" not in str(batch["findings"]), batch


@disturbs_others
def test_a_limit_is_set_too_low(stage):
    database = Postgres(stage)
    client = database.client(500)
    latency = stage.settle("server", client)
    stage.limit("server", 0.02)
    stage.expect("server", client, latency, "throttled")
