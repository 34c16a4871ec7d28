def test_pages_of_results_shrink_for_long_answers(embedded):
    job = embedded.client().submit({"model": "echo", "prompt": "Say."}, [f"{n} " + "word " * 40_000 for n in range(80)])
    job.wait()

    async def lengths():
        return [len(page) async for page in job._handle.pages()]

    assert job._run(lengths()) == [32, 20, 20, 8]
