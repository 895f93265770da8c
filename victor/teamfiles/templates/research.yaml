# A lead splits a question among researchers, who search the files in this folder.
# Try:  victor run team.yaml "How does a request get from the router to the database?"
name: research
description: Answers a question from the project's files, with sources.

formation:
  type: hierarchical
  supervisor: lead

# provider:model. The key comes from the environment or from .env (here OPENAI_API_KEY).
# For a local server:  model: {name: "openai:MODEL", base_url: "http://localhost:11434/v1"}
model: openai:gpt-5.5

members:
  - id: lead
    instructions: >-
      Split the question into parts that can be looked into separately, and delegate them. Have
      the claims that matter checked. Answer with a source for each claim, and say what stays open.

  - id: researcher
    # The lead chooses by these descriptions.
    description: Finds what the files say about one question.
    instructions: Report what you found, with file and line. Keep what you infer apart from it.
    tools:
      - read_file
      - list_files
      - search_files
      # For other sources, add an MCP server. Its tools ask unless a policy allows them.
      # - mcp: {command: [python, search_server.py]}

  - id: checker
    description: Tests a claim against its sources.
    instructions: Read the sources yourself, and look for evidence against the claim.
    tools: [read_file, list_files, search_files]

limits:
  max_model_calls: 100
  max_delegations: 12
