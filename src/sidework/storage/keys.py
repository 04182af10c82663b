"""The name of every key. Scripts write `key.retry`, and the loader fills the name in from here."""

NAMES = {
    # Sidekiq's.
    "queues": "queues",  # set of names
    "queue": "queue:",  # + name: list of payloads, the next one at the right
    "paused": "paused",  # set of names
    "schedule": "schedule",  # zset: payload by due time
    "retry": "retry",  # zset: payload by due time
    "dead": "dead",  # zset: payload by time of death
    "processes": "processes",  # set of identities
    # + identity: hash for Sidekiq's pages; then + ":work", ":workers" and "-signals"
    "process": "",
    # + "processed" or "failed", then + ":" and a date: counter; we add "recovered"
    "stat": "stat:",
    "checkpoint": "it-",  # + jid: hash of a resumable job's cursors and steps
    "sidekiq_counts": "j|",  # + a minute or ten: hash of counts and times by job
    "sidekiq_times": "h|",  # + job and minute: histogram
    "sidekiq_7_times": "",  # the same, as Sidekiq 7 names it
    # Ours.
    "format": "sidework:format",  # the version of this layout
    "script": "sidework:script",  # never exists; see Keys
    "shards": "sidework:shards",  # in a Cluster's first dozen shards: how many there are, if more
    "workers": "sidework:workers",  # zset: identity by last heartbeat
    # + identity: hash of payloads by claim number, and a few named fields
    "worker": "sidework:worker:",
    # + id: list of one large payload, to which a worker's hash has a reference
    "large_payload": "sidework:aside:",
    # + queue: list that a job passes through as it wakes a worker
    "wakeup_list": "sidework:landing:",
    "quarantine": "sidework:suspects:",  # + queue: list of jobs that wait for an isolated worker
    # exists while some worker has more queues than blocking connections
    "wakeup_tokens_wanted": "sidework:bells",
    "wakeup_token": "sidework:bell:",  # + queue: list with a token that wakes one such worker
    "producer": "sidework:lane:",  # + id: a producer's last write, so that a resend does nothing
    # + id: marks a row of a database's outbox whose jobs have been stored
    "delivered": "sidework:delivered:",
    "expiries": "sidework:expiries",  # zset: keys that must not be evicted, by when to delete them
    "tied": "sidework:tied",  # hash: by jid, when each job that has ties last moved, and those ties
    "result": "sidework:result:",  # + jid: hash of a job's state, progress and result
    "inbox": "sidework:inbox:",  # + id: list of jids whose end someone waits for
    "cancels": "sidework:cancels",  # hash: the jids that clients are searching for, to cancel them
    "timers": "sidework:timers",  # zset: "kind id" by when that feature wants to be called
    "expired": "sidework:expired",  # exists for a moment after a job has expired outside a worker
    # hash: who looks for ties that have lost their job, and when the last pass began
    "sweep": "sidework:sweep",
    "locks": "sidework:locks",  # hash: the jid that holds each unique key
    # hash: that job's payload, while later calls can still replace it
    "debounced": "sidework:debounced",
    "limits": "sidework:limits",  # hash: each limit's size, period and lease, by name
    "holders": "sidework:holders:",  # + limit and key: set of the jids that hold it
    # hash: by jid, the payloads of the holders that are in a queue
    "admitted": "sidework:admitted",
    "admitted_to": "sidework:admitted:",  # + limit and key: set of those jids
    "starts": "sidework:starts:",  # + limit and key: list of recent starts, as "time jid"
    "wait_list": "sidework:line:",  # + limit and key: zset of the sequence numbers that wait for it
    # + several of those: zset of the sequence numbers that need them all
    "wait_group": "sidework:party:",
    # hash: the payloads of jobs that wait for a limit, by sequence number
    "waiting": "sidework:waiting",
    "sequence_numbers": "sidework:tickets",  # hash: those numbers by jid, and the last number
    # hash: by jid, how often one of its limits had room and another had none
    "missed_turns": "sidework:turns",
    "batches": "sidework:batches",  # zset: unfinished batches and chains by when they were opened
    # + id: hash of counts and callbacks; then + ":dead", ":stage:N", ":results:N"
    "batch": "sidework:batch:",
    "unswept": "sidework:unswept",  # set: the batches that only wait for an outbox to be swept
    "swept": "sidework:swept:",  # + an outbox's name: exists for a day after a worker has swept it
    # hash: the last tick of each call, and a description of each schedule
    "periodic": "sidework:periodic",
    "schedules": "sidework:schedules",  # zset: schedules by when a worker last had them
    # zset: the same for the calls of those schedules
    "scheduled_calls": "sidework:schedules:calls",
    # zset: workers' sets of schedules by last heartbeat
    "schedule_sets": "sidework:schedules:sets",
    # + digest: set of the schedules that some workers have
    "schedule_set": "sidework:schedules:set:",
    # hash of counts and times by job; then + ":", a period's length, ":", its start
    "metrics": "sidework:metrics",
    # hash: parameter names, by job or keyed "limit|"; and each "job|queue"
    "parameters": "sidework:parameters",
    # Channels.
    "notifications": "sidework:news",  # to all workers
    "presence": "sidework:presence:",  # + identity: subscribed to for as long as that worker lives
}


class Keys:
    """Builds the key names of one shard. A single server is one shard.

    Every key starts with `prefix`, which is the namespace followed by the shard tag. The tag is a
    Cluster hash tag such as "{sw0.7}", and is empty elsewhere. The namespace must contain no
    braces, or a Cluster would take the slot from it.

    A store has one instance for each shard, and compares them by identity.
    """

    def __init__(self, namespace: str = "", shard_tag: str = "") -> None:
        self.namespace, self.shard_tag = namespace, shard_tag
        self.prefix = namespace + shard_tag
        # The key count and the one key that every script call declares. Scripts read the prefix
        # from it and build the other names. The key never exists, so while a Cluster moves the
        # shard's slot, it refuses each script before it starts and none can fail halfway.
        self.declared = (1, self("script").encode())

    def __call__(self, kind: str, name: str = "") -> str:
        """Return the full name of a key. `kind` is an entry of `NAMES`."""
        return self.prefix + NAMES[kind] + name

    @property
    def visible_to_sidekiq(self) -> bool:
        """Whether Sidekiq can use these keys. It knows only keys that have no prefix."""
        return not self.prefix

    def glob(self, pattern: str) -> str:
        """Return a SCAN pattern for the keys of this shard that match `pattern`."""
        escaped = (f"\\{char}" if char in "\\*?[]" else char for char in self.prefix)
        return "".join(escaped) + pattern
