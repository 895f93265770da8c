# Three voters answer on their own. Without a majority they see each other's answers and vote again.
# Try:  victor run team.yaml "SQLite or Postgres for a tool that one person runs on a laptop?"
name: vote
description: Decides a question by majority.

formation:
  type: consensus
  quorum: 2
  rounds: 3

# provider:model. The key comes from the environment or from .env.
# For a local server:  model: {name: "openai:MODEL", base_url: "http://localhost:11434/v1"}
# Copies of one model share its errors. If you can, give each voter a `model` of its own.
model: openai:gpt-5.5

# Answers are compared as text, so each voter is asked for the choice alone.
members:
  - id: pragmatist
    instructions: Favour what is simplest to build and run. Answer with your choice alone.
  - id: sceptic
    instructions: Favour what does the least harm if it goes wrong. Answer with your choice alone.
  - id: planner
    instructions: Favour what will still serve in three years. Answer with your choice alone.

limits:
  max_model_calls: 20
