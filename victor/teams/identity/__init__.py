"""Which run a call of the graph continues. `fep/durability.md` states the rules.

An *invocation* is an input to a thread, with every resume of it. A *submission* is an invocation
together with the repeats of its input that followed while it was unfinished. Runs belong to a
submission, and each visit of a team's node leaves a *pointer* to the run that it took up.
"""
