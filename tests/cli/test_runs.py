def test_runs_are_found_by_words_and_show_their_cost(victor):
    for task in ("Mend the CAFÉ menu", "Mend the 100% bug", "Write docs"):
        victor("run", "teams.py:chat", task)

    def tasks(*words):
        return [run["task"] for run in victor.json("runs", *words)]

    assert tasks("mend") == ["Mend the 100% bug", "Mend the CAFÉ menu"]
    assert tasks("menu", "café") == tasks("café", "-n", "1") == ["Mend the CAFÉ menu"]
    assert tasks("%") == ["Mend the 100% bug"]
    assert "victor runs mend --all" in victor("runs", "mend", "-n", "1").stderr
    assert "no such runs" in victor("runs", "nothing").stderr
    usage = victor.json("show")["usage"]
    assert victor.run["cost"] == usage["cost"]
    assert victor.run["tokens"] == usage["input_tokens"] + usage["output_tokens"] > 0


def test_a_run_is_found_by_a_word_at_the_end_of_a_long_task(victor):
    victor("run", "teams.py:notice", "Announce\nit. " + "Really. " * 40 + "Zebra", code=3)
    assert "Announce it." in victor("runs", "zebra").stdout
    assert victor.json("runs", "giraffe") == []
