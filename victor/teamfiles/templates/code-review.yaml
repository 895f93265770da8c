# Three reviewers read the code at the same time, and a lead ranks what they found.
# Nothing is changed. Try:  git diff | victor run team.yaml
name: code-review
description: Reviews a diff or a part of the project from three sides.

formation:
  type: parallel
  aggregator: lead

# provider:model. The key comes from the environment or from .env (here OPENAI_API_KEY).
# For a local server:  model: {name: "openai:MODEL", base_url: "http://localhost:11434/v1"}
model: openai:gpt-5.5

members:
  - id: correctness
    instructions: >-
      Look for inputs and orders of events on which the code does the wrong thing. Read the
      callers too. For each finding give the file, the line and a case that fails.
    tools: &reading [read_file, list_files, search_files]

  - id: security
    instructions: >-
      Follow untrusted input to where it is used, and look for leaked secrets and missing checks
      of access. For each finding give the file, the line and the harm.
    tools: *reading

  - id: tests
    instructions: >-
      Find behaviour that no test covers, and tests that cannot fail. For each give the file, the
      line and the test to add.
    tools: *reading

  - id: lead
    instructions: >-
      Check each finding against the code. Drop those that are wrong or repeated, and list the
      rest, the most serious first. If nothing is left, say so.
    tools: *reading

limits:
  max_model_calls: 100
