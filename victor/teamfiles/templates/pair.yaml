# One coding agent writes, another reviews the diff, and the tests decide.
# Try:  victor run team.yaml "Add a --json option to the report command."
name: pair
description: One coding agent writes, another reviews the diff, and the tests decide.

# What the reviewer accepts goes to the tests. If they fail, the two get the output and go on.
formation: {type: reflection, generator: pair, critic: tests, max_drafts: 3}

# The members work on copies of the project. At the end you are offered one diff.
workspace: isolated

members:
  - id: pair
    team:
      formation: {type: reflection, generator: writer, critic: reviewer, max_drafts: 3}
      members:
        - id: writer
          # claude, codex, gemini or opencode. Each runs on your own installation and login.
          agent: claude
          instructions: >-
            Make the smallest change that does the task well, with tests. Never weaken or delete a
            test to make it pass. End with a short account of what you changed and why.
          policy:
            # Edits touch only the writer's copy. A command can reach further, so it still asks.
            edit_file: allow

        - id: reviewer
          agent: codex
          instructions: Read the diff, and look for what would go wrong in use. Change nothing.
          policy:
            edit_file: deny

  - id: tests
    # Put your test command here. Exit code 0 accepts the work.
    # The copy has no .venv, so activate yours before the run.
    command: python -m pytest -q
    # It runs code that an agent wrote: unasked in a sandbox, and after asking where there is none.
    sandbox: true

limits:
  max_model_calls: 400
