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
    assert all(campaign.counts[name] for name in REQUIRED), str(campaign)
