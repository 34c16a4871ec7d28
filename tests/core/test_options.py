"""One model of a job's options serves every front."""

import json
from typing import Annotated

import numpy
import pytest
import typer
from pydantic import Field

from fanfold.cli.app import app
from fanfold.cli.flags import with_options
from fanfold.core import codec
from fanfold.core.errors import InputError
from fanfold.core.options import Controls, Flag, JobOptions, Limits, flag_of
from fanfold.schedules.definition import Definition
from fanfold.schedules.state import Schedule
from fanfold.web.bodies import NewJob, Resumption, Retry, UploadedJob


def test_every_front_has_every_option():
    commands = typer.main.get_command(app).commands
    starting = [commands["run"], commands["submit"], commands["estimate"], commands["schedule"].commands["add"]]
    for group, users in ((JobOptions, starting), (Limits, [commands["resume"], commands["retry"]])):
        wanted = {flag_of(*each).name for each in group.model_fields.items()}
        for command in users:
            assert wanted <= {flag for parameter in command.params for flag in parameter.opts}
    assert all(issubclass(model, JobOptions) for model in (NewJob, UploadedJob, Definition))
    assert all(issubclass(model, Limits) for model in (Resumption, Retry))


def test_a_new_field_is_a_new_flag_with_its_checks():
    class More(JobOptions):
        bundle_size: Annotated[int | None, Flag("N")] = Field(default=None, ge=2)
        spare: Annotated[list[str] | None, Flag("MODEL", repeats=True)] = None
        tidy: bool = False

    def command(*, options):
        seen.append(options.given())

    command.__annotations__["options"], seen, single = More, [], typer.Typer()
    single.command()(with_options(command))
    single(["--bundle-size", "3", "--spare", "a", "--spare", "b", "--tidy", "--no-cache"], standalone_mode=False)
    assert seen == [{"bundle_size": 3, "spare": ["a", "b"], "tidy": True, "cache": False}]
    with pytest.raises(InputError, match="--bundle-size: this must be at least 2"):
        single(["--bundle-size", "1"], standalone_mode=False)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"concurency": 1}, "Did you mean 'concurrency'"),
        ({"concurrency": 0}, "concurrency: this must be at least 1"),
        ({"concurrency": 100_001}, "at most 100,000"),
        ({"concurrency": True}, "a whole number"),
        ({"priority": 1.5}, "a whole number"),
        ({"budget": "5"}, "budget: this must be a number"),
        ({"budget": 0}, "more than zero"),
        ({"budget": float("nan")}, "budget: "),
        ({"max_failure_rate": float("nan")}, "max_failure_rate: "),
        ({"rpm": float("inf")}, "finite"),
        ({"ids": []}, "at least one"),
        ({"ids": " , "}, "at least one"),
        ({"ids": 7}, "ids: "),
        ({"encoding": "a\0b"}, "is unknown"),
    ],
)
def test_a_bad_value_is_named(given, message):
    with pytest.raises(InputError, match=message):
        JobOptions.parse(given)


def test_the_numbers_and_collections_of_a_data_frame_are_taken():
    given = {"limit": numpy.int64(3), "ids": numpy.array([4, 5]), "budget": numpy.float64(2), "rpm": 60}
    assert json.dumps(JobOptions.parse(given).given()) == '{"limit": 3, "ids": [4, 5], "rpm": 60.0, "budget": 2.0}'


def test_stored_controls_keep_the_keys_of_a_later_version():
    controls = Controls.decode(codec.encode({"rpm": 5.0, "later": [1], "unknown": 2}))
    changed = controls.under(Limits(priority=2, budget=1))
    assert codec.decode(changed.encode()) == {"rpm": 5.0, "priority": 2, "later": [1], "unknown": 2}


def test_a_stored_schedule_keeps_the_keys_of_a_later_version_which_a_user_may_not_give():
    definition = {"job": "a.yaml", "every": "1h", "later": 1}
    stored = {"name": "s", "id": "1", "after": 0.0, "definition": definition, "runs": [{"slot": 1.0, "b": 2}], "c": 3}
    assert Schedule.decode(codec.encode(stored)).model_dump(exclude_defaults=True) == stored
    with pytest.raises(InputError, match="unknown key 'later'"):
        Definition.checked(definition)
