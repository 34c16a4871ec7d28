"""A workflow that relies on a record of its own, as the steps that share queries do."""

import fanfold


@fanfold.workflow
async def noting(run, row):
    store, answer = run.job.store, await run.query(row["text"])
    await store.put_record("notes", "key", b"note", job=run.job.id)
    print("noted", flush=True)
    while not store.losses:
        # Once the record is lost, this is an IndexError.
        (await store.get_record("notes", "key", job=run.job.id))[0]
    return answer.content
