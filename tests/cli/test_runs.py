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
