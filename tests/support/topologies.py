"""Real groups of servers on free loopback ports, which fail over and break on request.

    with SentinelGroup() as group:
        app = sidework.App(group.url)
        old = group.fail_over(crash=True)
        group.start(old)

Nodes are `LocalServer`s, and keep no data over a restart unless they are given `--appendonly yes`.
"""

import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote, urlencode

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from sidework.devserver.server import HOST, LocalServer, free_port
from sidework.storage.client.shards import SLOTS
from tests.support.waiting import wait_until

ELECTION_TIMEOUT = 60  # Seconds for an election, which may be split and held again.


class Group:
    """One server, and the base of the other groups. `args` go to every node that holds data."""

    layout = "single"

    def __init__(self, *args, password=None, tls=False):
        self.nodes, self.password = [], password
        self._args, self._tls = args, tls
        self._stack, self._clients, self._frozen = ExitStack(), {}, set()

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self._stack)
            if self._tls:
                self._issue_certificates()
            self._build()
            on_failure.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    @property
    def url(self):
        return self._url("", self.nodes, "/0")

    def client(self, node):
        """Returns a redis-py client for one node, whose replies are text."""
        return self._clients[node]

    def execute(self, node, *words):
        """Runs one command on a node, and returns the reply as the server sent it."""
        # The space after the command's name keeps redis-py from parsing the reply.
        return self.client(node).execute_command(words[0] + " ", *words[1:])

    def live(self, nodes=None):
        """Returns the nodes that are neither stopped nor frozen."""
        return [node for node in nodes or self.nodes if node.running and node not in self._frozen]

    def primaries(self):
        return self.live()

    def primary(self, key="processes"):
        """Returns the node that holds a key."""
        return self.primaries()[0]

    def replicas(self, primary):
        """Returns the replicas that have caught up with a primary."""
        roles = {node: self.execute(node, "ROLE") for node in self.live()}
        return [
            node
            for node, role in roles.items()
            if role[:4] == ["slave", HOST, primary.port, "connected"]
        ]

    def keys(self, pattern="*"):
        """Returns the matching keys of all primaries, sorted."""
        return sorted(key for node in self.primaries() for key in self.client(node).keys(pattern))

    def flush(self):
        for node in self.primaries():
            self.client(node).flushall()

    def stop(self, node):
        """Kills a node, as a crash does."""
        self._frozen.discard(node)
        if node.running:
            node.process.kill()
            node.process.wait()

    def start(self, node):
        """Starts a stopped node again."""
        node.start()
        self.client(node).connection_pool.disconnect()

    def freeze(self, node):
        """Suspends a node with SIGSTOP, so that its connections stay open but silent."""
        self._frozen.add(node)
        node.process.send_signal(signal.SIGSTOP)

    def thaw(self, node):
        """Resumes a frozen node."""
        node.process.send_signal(signal.SIGCONT)
        self._frozen.discard(node)

    def heal(self):
        """Restarts or resumes every node, and waits until the group could fail over again."""
        for node in self._clients:
            if node in self._frozen:
                self.thaw(node)
            else:
                self.start(node)
        self.wait_until_stable()

    def wait_until_stable(self):
        """Waits until the live nodes agree, and every replica has caught up."""
        self._wait(self._is_stable, "the group to be stable")

    def _build(self):
        self._add_node()

    def _is_stable(self):
        return True

    def _is_replicated(self):
        """Returns whether every replica has acknowledged its copy, and so receives new writes."""
        primaries = self.primaries()
        links = [link for node in primaries for link in self.execute(node, "ROLE")[2]]
        followers = [replica for node in primaries for replica in self.replicas(node)]
        return len(links) == len(followers) == len(self.live()) - len(primaries) and all(
            int(to[2]) for to in links
        )

    def _wait(self, condition, what):
        def holds():
            with suppress(RedisError):
                return condition()

        return wait_until(holds, ELECTION_TIMEOUT, what=what)

    def _add_node(self, *args):
        quick = ("--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1")
        login = ("--masterauth", self.password) if self.password else ()
        node = self._launch((*quick, *login, *args, *self._args), self.password)
        self.nodes.append(node)
        return node

    def _launch(self, args, password, config=""):
        port = free_port() if self._tls else None
        if password:
            args = ("--requirepass", password, *args)
        if self._tls:
            files = (
                *("--tls-cert-file", self._pem),
                *("--tls-key-file", self._pem),
                *("--tls-ca-cert-file", self._ca),
            )
            links = ("--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-cluster", "yes")
            args = ("--port", "0", "--tls-port", str(port), *files, *links, *args)
        node = LocalServer(*args, port=port)
        (node.directory / "server.conf").write_text(config)
        self._stack.enter_context(node)
        self._stack.callback(self.stop, node)
        options = {"ssl": True, "ssl_ca_certs": self._ca} if self._tls else {}
        options |= {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": 10,
            "decode_responses": True,
        }
        self._clients[node] = self._stack.enter_context(
            Redis(HOST, node.port, password=password, **options)
        )
        return node

    def _issue_certificates(self):
        import trustme

        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        authority = trustme.CA()
        self._ca, self._pem = str(folder / "ca.pem"), str(folder / "node.pem")
        authority.cert_pem.write_to_path(self._ca)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(self._pem)

    def _url(self, layout, seeds, path, **options):
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        hosts = ",".join(f"{HOST}:{node.port}" for node in seeds)
        options["ssl_ca_certs"] = self._tls and self._ca
        query = urlencode({name: value for name, value in options.items() if value})
        scheme = "rediss" if self._tls else "redis"
        url = f"{scheme}{layout}://{login}{hosts}{path}"
        return f"{url}?{query}" if query else url


class SentinelGroup(Group):
    """A primary, its replicas and three Sentinels.

    A node is considered dead after `down_after` seconds of silence.
    """

    layout, service = "sentinel", "jobs"

    def __init__(self, *args, replicas=1, down_after=2.0, sentinel_password=None, **options):
        super().__init__(*args, **options)
        self.sentinels, self.sentinel_password = [], sentinel_password
        self._replicas, self._down_after = replicas, down_after

    @property
    def url(self):
        return self.url_of(self.sentinels)

    def url_of(self, sentinels):
        """Returns a URL that lists only these Sentinels."""
        path = f"/{self.service}/0"
        return self._url("+sentinel", sentinels, path, sentinel_password=self.sentinel_password)

    def primaries(self):
        """Returns a list of the one node that the latest failover chose."""
        views = [self._view(sentinel) for sentinel in self.live(self.sentinels)]
        port = max(views, key=lambda view: view["config-epoch"])["port"]
        return [node for node in self.nodes if node.port == port]

    def fail_over(self, *, crash=False):
        """Promotes a replica, and returns the old primary once a Sentinel names the new one.

        With `crash`, the old primary is killed and left stopped.
        """
        old = self.primary()
        if crash:
            self.stop(old)
        else:
            leader = self.live(self.sentinels)[-1]
            self._wait(
                lambda: self.execute(leader, "SENTINEL", "FAILOVER", self.service),
                "a failover to begin",
            )
        self.wait_for_promotion(old)
        return old

    def wait_for_promotion(self, old):
        """Waits until a Sentinel names a primary other than `old`."""

        def names_another(sentinel):
            return (
                int(self.execute(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)[1])
                != old.port
            )

        self._wait(lambda: any(map(names_another, self.live(self.sentinels))), "a new primary")

    def _build(self):
        primary, *replicas = [self._add_node() for _ in range(1 + self._replicas)]
        for replica in replicas:
            self.execute(replica, "REPLICAOF", HOST, primary.port)
        settings = [
            f"monitor {self.service} {HOST} {primary.port} 2",
            f"down-after-milliseconds {self.service} {int(self._down_after * 1000)}",
            f"failover-timeout {self.service} 5000",
            *(f"known-replica {self.service} {HOST} {replica.port}" for replica in replicas),
        ]
        if self.password:
            settings.append(f'auth-pass {self.service} "{self.password}"')
        config = "".join(f"sentinel {setting}\n" for setting in settings)
        for _ in range(3):
            self.sentinels.append(self._launch(("--sentinel",), self.sentinel_password, config))
        self.wait_until_stable()

    def _view(self, sentinel):
        return self.client(sentinel).sentinel_master(self.service)

    def _is_stable(self):
        views, primary = list(map(self._view, self.live(self.sentinels))), self.primary()
        wanted = (primary.port, "master", len(self.sentinels) - 1)
        agreed = all(
            (view["port"], view["flags"], view["num-other-sentinels"]) == wanted for view in views
        )
        return agreed and self._is_replicated()


class ClusterGroup(Group):
    """A Redis Cluster whose primaries share the slots evenly, with `replicas` replicas each.

    It keeps serving while a node is down.
    """

    layout = "cluster"

    def __init__(self, *args, primaries=3, replicas=0, down_after=2.0, **options):
        super().__init__(*args, **options)
        self._size, self._replicas, self._down_after = primaries, replicas, down_after
        self._ids = {}

    @property
    def url(self):
        return self.url_of(self.nodes)

    def url_of(self, nodes):
        """Returns a URL that lists only these nodes."""
        return self._url("+cluster", nodes, "")

    def primaries(self):
        return [node for node in self.live() if self.execute(node, "ROLE")[0] == "master"]

    def slot(self, key):
        return self.execute(self.live()[0], "CLUSTER", "KEYSLOT", key)

    def primary(self, key="{sw0}"):
        """Returns the node that holds a key, or a shard's prefix."""
        slot = self.slot(key)
        port = next(
            port for low, high, port in self._slot_map(self.live()[0]) if low <= slot <= high
        )
        return next(node for node in self.nodes if node.port == port)

    def fail_over(self, old=None, *, crash=False):
        """Promotes a replica, and returns the old primary once the replica has taken over.

        With `crash`, the old primary is killed and left stopped.
        """
        old = old or self.primary()
        replicas = self.replicas(old)
        if crash:
            self.stop(old)
        else:
            self.execute(replicas[0], "CLUSTER", "FAILOVER")
        self._wait(lambda: set(replicas) & set(self.primaries()), "a new primary")
        return old

    def move_slot(self, key, target=None, *, halfway=None):
        """Moves the slot of a key or prefix as redis-cli does, and returns its new node.

        `halfway` is called once, when the first key has been moved.
        """
        slot, source = self.slot(key), self.primary(key)
        others = [node for node in self.primaries() if node is not source]
        target = target or others[0]
        self.execute(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        self.execute(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        login = ("AUTH", self.password) if self.password else ()
        while keys := self.execute(source, "CLUSTER", "GETKEYSINSLOT", slot, 1 if halfway else 10):
            self.execute(source, "MIGRATE", HOST, target.port, "", 0, 10_000, *login, "KEYS", *keys)
            if halfway:
                halfway()
                halfway = None
        for node in dict.fromkeys([target, source, *others]):
            self.execute(node, "CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])
        return target

    def _build(self):
        options = [
            *("--cluster-enabled", "yes"),
            *("--cluster-node-timeout", str(int(self._down_after * 1000))),
            *("--cluster-require-full-coverage", "no"),
            *("--cluster-allow-replica-migration", "no"),
            *("--cluster-replica-validity-factor", "0"),
        ]
        buses = {}
        for epoch in range(self._size * (1 + self._replicas)):
            bus = free_port()
            node = self._add_node(*options, "--cluster-port", str(bus))
            self._ids[node], buses[node] = self.execute(node, "CLUSTER", "MYID"), bus
            self.execute(node, "CLUSTER", "SET-CONFIG-EPOCH", epoch + 1)
        for index, node in enumerate(self.nodes[: self._size]):
            low, high = (SLOTS * each // self._size for each in (index, index + 1))
            self.execute(node, "CLUSTER", "ADDSLOTSRANGE", low, high - 1)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                self.execute(node, "CLUSTER", "MEET", HOST, other.port, buses[other])
        for index, node in enumerate(self.nodes[self._size :]):
            words = ("CLUSTER", "REPLICATE", self._ids[self.nodes[index % self._size]])
            self._wait(
                lambda node=node, words=words: self.execute(node, *words), "the nodes to meet"
            )
        self.wait_until_stable()

    def _slot_map(self, node):
        return sorted(
            (low, high, owner[1]) for low, high, owner, *_ in self.execute(node, "CLUSTER", "SLOTS")
        )

    def _is_stable(self):
        def is_informed(node):
            known = [
                line.split()[2] for line in self.execute(node, "CLUSTER", "NODES").splitlines()
            ]
            roles = [flags.removeprefix("myself,") for flags in known]
            return (
                "cluster_state:ok" in self.execute(node, "CLUSTER", "INFO")
                and self._slot_map(node) == self._slot_map(live[0])
                and roles.count("master") >= primaries
                and roles.count("slave") >= len(live) - primaries
            )

        live, primaries = self.live(), len(self.primaries())
        return all(map(is_informed, live)) and self._is_replicated()
