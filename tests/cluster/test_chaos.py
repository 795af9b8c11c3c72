"""A sample of `make chaos`."""

from chaos import REQUIRED, VARIANTS, Campaign

SAMPLE = 2 * len(VARIANTS)


def test_seeded_faults_leave_the_same_bytes():
    campaign = Campaign(embeddings=False)
    for seed in range(SAMPLE):
        campaign.run(seed)
    # Shards are seldom left apart; until they are, go on with seeds that aim at that.
    for seed in range(SAMPLE, 400):
        faults = campaign.plan(seed).faults
        if not campaign.counts["steps apart"] and sum(it.action == "ambush" for it in faults) > 1:
            campaign.run(seed)
    # Likewise for the ending, which is over in a moment.
    for seed in range(SAMPLE, 400):
        plan = campaign.plan(seed)
        last = campaign.reference(plan.variant)["result"]["epochs"]
        if not campaign.counts["shards struck in the ending"] and any(
                it.moment >= last and it.seats[0][0] == "psd" for it in plan.faults):
            campaign.run(seed)
    assert all(campaign.counts[name] for name in REQUIRED), str(campaign)


def test_seeded_faults_leave_the_same_rows():
    campaign = Campaign(embeddings=True)
    for seed in range(400):
        campaign.run(seed)
        if seed and campaign.counts["rollbacks"] and campaign.counts["workers lost"]:
            return
    raise AssertionError(str(campaign))
