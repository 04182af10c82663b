"""The groups that the other tests stand on."""

from tests.support.topologies import ClusterGroup, SentinelGroup


def test_a_sentinel_group_promotes_a_replica_that_has_the_data():
    with SentinelGroup(down_after=1) as group:
        group.client(group.primary()).set("kept", 1)
        old = group.fail_over(crash=True)
        group.wait_until_stable()
        assert group.primary() is not old
        assert group.keys() == ["kept"]


def test_a_cluster_group_moves_slots_and_promotes_replicas():
    with ClusterGroup(replicas=1, down_after=1) as group:
        group.client(first := group.primary("kept")).set("kept", 1)
        second = group.move_slot("kept")
        group.wait_until_stable()
        assert group.primary("kept") is second is not first
        group.fail_over(second, crash=True)
        group.heal()
        third = group.primary("kept")
        assert group.replicas(third) == [second]
        group.fail_over(third)
        group.wait_until_stable()
        assert group.client(second).get("kept") == "1"
