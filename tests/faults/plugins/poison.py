"""A workflow one of whose rows kills the process that runs it."""

import os
import signal

import fanfold


@fanfold.workflow
async def poisoned(run, row, victims: list[str], late: bool = False):
    if row["id"] in victims and not late:
        os.kill(os.getpid(), signal.SIGKILL)
    answer = await run.query(row["text"])
    if row["id"] in victims:
        os.kill(os.getpid(), signal.SIGKILL)
    return answer.content
