# A lead splits a question among researchers, who search the files in this folder.
# Try:  victor run team.yaml "How does a request get from the router to the database?"
name: research
description: Answers a question from the project's files, with sources.

formation:
  type: hierarchical
  supervisor: lead

# provider:model. The key comes from the environment or from .env.
# For a local server:  model: {name: "openai:MODEL", base_url: "http://localhost:11434/v1"}
model: openai:gpt-5.5

members:
  - id: lead
    instructions: >-
      Split the question into parts that can be looked into separately, and delegate them all at
      once. When they are back, have the claims that matter checked. Answer with a source for each
      claim, and say what stays open.

  - id: code
    # The lead chooses by these descriptions.
    description: Finds how the source code does something.
    instructions: &reporting >-
      Look into the one question that you are given. Report what you found, with file and line, or
      with the commit. Keep what you infer apart from it, and say where you found nothing.
    tools: [read_file, list_files, search_files]

  - id: documents
    description: Finds what documents, notes, settings and tests say.
    instructions: *reporting
    tools:
      - read_file
      - list_files
      - search_files
      - read_skill
      # For other sources, such as the web, add MCP servers. Their tools ask unless a policy allows.
      # - mcp: .mcp.json

  - id: history
    description: Finds when and why something changed, from git.
    instructions: *reporting
    tools: &with_git [read_file, list_files, search_files, git_log, git_diff]

  - id: checker
    description: Tests a claim against its sources.
    instructions: Read the sources yourself, and look for evidence against the claim.
    tools: *with_git

limits:
  max_model_calls: 100
  max_delegations: 12
