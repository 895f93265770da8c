# Three reviewers read the code at the same time, and a lead ranks what they found.
# Nothing is changed. Try:  victor run team.yaml "Review my uncommitted changes."
name: code-review
description: Reviews your changes, a branch or a part of the project from three sides.

formation:
  type: parallel
  aggregator: lead

# provider:model. The key comes from the environment or from .env.
# For a local server:  model: {name: "openai:MODEL", base_url: "http://localhost:11434/v1"}
model: openai:gpt-5.5

members:
  - id: correctness
    description: Looks for wrong behaviour.
    instructions: >-
      Look for inputs and orders of events on which the code does the wrong thing. Read the
      callers too. For each finding give the file, the line and a case that fails.
      Unless the task holds a diff or names what to review, review what git_diff shows.
    tools: &reading [read_file, list_files, search_files, git_status, git_diff, git_log]

  - id: security
    description: Looks for ways to do harm.
    instructions: >-
      Follow untrusted input to where it is used, and look for leaked secrets and missing checks
      of access. For each finding give the file, the line and the harm.
      Unless the task holds a diff or names what to review, review what git_diff shows.
    tools: *reading

  - id: tests
    description: Looks for gaps in the tests.
    instructions: >-
      Find behaviour that no test covers, and tests that cannot fail. For each give the file, the
      line and the test to add.
      Unless the task holds a diff or names what to review, review what git_diff shows.
    tools: *reading

  - id: lead
    description: Checks the findings against the code, and ranks them.
    instructions: >-
      Check each finding against the code. Drop those that are wrong or repeated, and list the
      rest, the most serious first. If nothing is left, say so.
    tools: *reading

limits:
  max_model_calls: 100
