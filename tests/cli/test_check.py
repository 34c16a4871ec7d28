"""What a user is told before anything is paid for."""

import pytest

TABLE = "key,text,product,truth\na,It broke.,Kettle,complaint\nb,Lovely.,Mug,praise\n"


def test_an_unknown_provider_is_an_error_embedded_and_a_warning_on_a_cluster(site):
    done = site.fanfold("check", site.job(model="opnai/test"), expect=0 if site.redis else 2)
    assert done.stderr.startswith("Warning" if site.redis else "Error")
    assert "Did you mean 'openai'" in done.stderr


def test_check_needs_no_key_and_shows_the_first_rows_prompt(embedded, provider):
    job = embedded.job(prompt="Classify this about a ${:row.product}: ${:row.text}")
    done = embedded.fanfold("check", job, embedded.write("in.csv", TABLE), env={"OPENAI_API_KEY": ""})
    assert "Classify this about a Kettle: It broke." in done.stdout
    assert "Lovely" not in done.stdout
    assert (done.stderr, provider.requests()) == ("", [])


def test_a_long_prompt_is_shown_by_its_ends(embedded):
    done = embedded.fanfold("check", embedded.job(), embedded.write("a.md", f"First {'word ' * 9000}last"))
    assert all(text in done.stdout for text in ("First word", "more characters", "word last"))
    assert len(done.stdout) < 4000


@pytest.mark.parametrize("command", ["check", "run", "estimate"])
@pytest.mark.parametrize("workflow", ["default", "concat"])
def test_columns_that_are_not_sent_are_named_once(embedded, command, workflow):
    done = embedded.fanfold(command, embedded.job(workflow=workflow), embedded.write("in.csv", TABLE), "--id", "key")
    assert (done.stdout + done.stderr).count("and not: product, truth.") == 1


def test_a_flag_that_is_given_twice_is_not_dropped_in_silence(embedded):
    done = embedded.fanfold("run", embedded.job(), "--model", "openai/a", "--model", "echo", "--json")
    assert "--model is given 2 times, and only the last counts" in done.stderr
    assert list(done.json["usageByModel"]) == ["echo"]
