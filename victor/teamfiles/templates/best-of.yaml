# Coding agents solve the task apart, the tests filter their work, and a judge picks one diff.
# Try:  victor run team.yaml "Make the failing tests pass."
name: best-of
description: Coding agents solve the task apart, the tests filter, and a judge picks one diff.

# Every member but these two solves the task.
formation: {type: bestof, critic: tests, judge: judge}

# Each works on a copy of the project. At the end you are offered the winner's diff alone.
workspace: isolated

members:
  # claude, codex, gemini or opencode. Each runs on your own installation and login.
  # Edits touch only the member's copy. A command can reach further, so it still asks.
  - id: claude
    agent: claude
    policy: {edit_file: allow}

  - id: codex
    agent: codex
    policy: {edit_file: allow}

  - id: tests
    # Put your test command here. Exit code 0 lets a candidate through to the judge.
    # The copy has no .venv, so activate yours before the run.
    command: python -m pytest -q
    # It runs code that an agent wrote: unasked in a sandbox, and after asking where there is none.
    sandbox: true

  - id: judge
    agent: claude
    instructions: Prefer the smallest change that does the whole task and weakens no test.
    policy: {edit_file: deny}

limits:
  max_model_calls: 400
