"""`where` compares a table's text as a person means it, or fails the record."""

CASES = [
    (
        7,
        {
            "7": True,
            " 7.0": True,
            "007": True,
            7.0: True,
            "8": False,
            "": False,
            None: False,
            "seven": None,
            "7,0": None,
        },
    ),
    (1200, {"1,200": None, "1200": True, "1.2e3": True, "1,200.00": True}),
    ("7", {7: True, "7": True, "07": False}),
    (True, {"TRUE": True, "Yes": True, 1: True, "no": False, "0": False, "": False, "maybe": None}),
    ("In Stock", {"in  stock ": True, "out": False, 3: False}),
    (None, {"": True, None: True, " ": True, 0: False}),
    ([1, "none"], {"1": True, "None": True, "2": False}),
    ({"not": ["a", "b"]}, {"A": False, "c": True, "": True}),
    ({"above": 5, "below": 10}, {"9.5": True, "10": False, 5: False, "\N{MINUS SIGN}6": False, "": False, "n/a": None}),
    ({"above": "2025-01-31"}, {"2025-02-01": True, "2025-01-31T10:00": False, "1/2/2025": None}),
]


def test_values_pass_are_dropped_or_fail(embedded):
    client = embedded.client()
    for test, expected in CASES:
        job = client.submit({"steps": [{"where": {"Value": test}}]}, [{"value": value, "n": 1} for value in expected])
        job.wait()
        found = {result.position: True if result.status == "ok" else None for result in job.results()}
        assert {value: found.get(at, False) for at, value in enumerate(expected)} == expected, test


def test_a_record_that_another_test_drops_does_not_fail(embedded):
    job = embedded.client().submit({"steps": [{"where": {"price": 1, "kind": "a"}}]}, [{"price": "n/a", "kind": "b"}])
    assert (job.wait().rows, list(job.results())) == ((1, 1, 0), [])
