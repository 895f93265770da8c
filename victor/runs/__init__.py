"""Load a team, and start, resume and answer its runs. Every front end calls this layer."""
