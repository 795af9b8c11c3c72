"""A sample of `make chaos`."""

from chaos import REQUIRED, VARIANTS, Campaign

SAMPLE = 2 * len(VARIANTS)


def test_seeded_faults_leave_the_same_bytes():
    campaign = Campaign()
    for seed in range(SAMPLE):
        campaign.run(seed)
    # Shards are seldom left apart; until they are, go on with seeds that aim at that.
    for seed in range(SAMPLE, 400):
        _, _, faults, _ = campaign.plan(seed)
        if not campaign.counts["steps apart"] and sum(it.action == "ambush" for it in faults) > 1:
            campaign.run(seed)
    # Likewise for the ending, which is over in a moment.
    for seed in range(SAMPLE, 400):
        variant, _, faults, _ = campaign.plan(seed)
        last = campaign.reference(variant)["result"]["epochs"]
        if not campaign.counts["shards struck in the ending"] and any(
                it.moment >= last and it.seats[0][0] == "psd" for it in faults):
            campaign.run(seed)
    assert all(campaign.counts[name] for name in REQUIRED), str(campaign)
