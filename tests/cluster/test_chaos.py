"""A sample of `make chaos`."""

from chaos import REQUIRED, VARIANTS, Campaign

RUNS_MIN, RUNS_MAX = 2 * len(VARIANTS), 100


def test_seeded_faults_leave_the_same_bytes():
    campaign = Campaign()
    for seed in range(RUNS_MAX):
        if seed >= RUNS_MIN and all(campaign.counts[name] for name in REQUIRED):
            return
        campaign.run(seed)
    raise AssertionError(f"the faults missed what they are meant to hit: {campaign}")
