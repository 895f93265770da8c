# The team of `victor do`: a coder does the task, and a reviewer checks the work.
# Try:  victor run team.yaml "Add a --quiet option, with a test."
name: do
description: Does a coding task, and has the work reviewed.

formation:
  type: reflection
  generator: coder
  critic: reviewer
  max_drafts: 3

# provider:model. The key comes from the environment or from .env.
# For a local server:  model: {name: "openai:MODEL", base_url: "http://localhost:11434/v1"}
model: openai:gpt-5.5

# The members work on copies of the project. At the end you are offered one diff.
workspace: isolated

members:
  - id: coder
    description: Does the task.
    instructions: >-
      Read the code that the task concerns before you change it, and keep to the project's style.
      Change what the task needs and nothing else. If it only asks a question or for a review,
      change nothing. Run the tests that bear on your change, and never weaken one to make it pass.
      Do not commit. Ask the user only what the project cannot tell you. End with a short account
      of what you changed, how you checked it, and what you could not check.
    tools: [read_file, list_files, search_files, edit_file, write_file, shell,
            git_status, git_diff, git_log, read_skill, ask_person]
    policy:
      # These touch only the coder's copy. Where the system has no sandbox, a command asks.
      edit_file: allow
      write_file: allow
      shell: sandbox

  - id: reviewer
    description: Reads the changes and runs the tests.
    instructions: >-
      Trust the files and not the account of them. Read the changes, and run the tests that bear on
      them. Refuse only for a real fault: part of the task left undone, wrong behaviour, a weakened
      test or a false claim. Name the file and what must change. Taste is no reason, and nor is a
      fault that was there before. Change no file.
    tools: [read_file, list_files, search_files, shell, git_diff]
    policy:
      shell: sandbox

limits:
  max_model_calls: 200
