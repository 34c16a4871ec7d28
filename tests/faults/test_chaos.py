from tests.faults import chaos


def test_rows_and_usage_hold_through_a_short_run_of_mixed_faults(tmp_path):
    faults, totals = chaos.run(tmp_path, seed=1, faults=6)

    assert faults.total() == 6
    assert totals["jobs"] >= len(chaos.WORKFLOWS)
