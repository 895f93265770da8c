# A coder changes the code, and the tests run after each attempt until they pass.
# Try:  victor run team.yaml "Make the failing tests pass."
name: fix-tests
description: Changes the code until the test command succeeds.

formation:
  type: reflection
  generator: coder
  critic: tests
  max_drafts: 5

# provider:model. The key comes from the environment or from .env.
# For a local server:  model: {name: "openai:MODEL", base_url: "http://localhost:11434/v1"}
model: openai:gpt-5.5

# The members work on copies of the project. At the end you are offered one diff.
workspace: isolated

members:
  - id: coder
    instructions: >-
      Find the cause of the failure and make the smallest change that fixes it. Never weaken or
      delete a test to make it pass. End with a short account of what you changed and why.
    tools: [read_file, list_files, search_files, edit_file, write_file, shell,
            git_diff, git_log, read_skill]
    policy:
      # These touch only the coder's copy. Where the system has no sandbox, a command asks.
      edit_file: allow
      write_file: allow
      shell: sandbox

  - id: tests
    # Put your test command here. Exit code 0 accepts the work. Otherwise the coder gets the output.
    # The copy has no .venv, so activate yours before the run.
    command: python -m pytest -q
    # It runs code that the model wrote. It runs unasked in the sandbox, and asks without one.
    sandbox: true

limits:
  max_model_calls: 100
