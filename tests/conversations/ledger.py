"""What a user may expect of a thread, judged only from what they sent and what then happened.

It knows nothing of how Victor finds a run. Each job has a ticket. A scripted model is handed the
ticket that is current when it plans, and carries it into its calls and its answer. So work that
was planned for an earlier input shows itself, even when both inputs have the same words.
"""

from collections import Counter


class Ledger:
    def __init__(self):
        self.input = None
        self.is_answered = True
        self.faults = []
        self._number = 0
        self._words = {}
        self._restarts = Counter()
        self._effects = Counter()
        self._decisions = set()

    def sent(self, input, words):
        """`words` has the job of each place. Only a repeat of an unanswered input is no new job."""
        if self.is_answered or input != self.input:
            self._number += 1
        self.input, self._words, self.is_answered = input, words, False

    def abandoned(self, place, ticket):
        """Whoever gives up a job by hand asks for it anew with their next call."""
        if ticket == self.ticket(place):
            self._restarts[self._number, place] += 1

    def ticket(self, place):
        restarts = self._restarts[self._number, place]
        return f"{place}/{self._words.get(place)}/{self._number}.{restarts}"

    def is_current(self, ticket):
        return ticket in map(self.ticket, self._words)

    def planned(self, place, words):
        """A model has read `words` as its task. Returns the ticket for its plan."""
        if words != self._words.get(place):
            self.faults.append(f"{place} was given {words!r} for the input {self.input}")
        return self.ticket(place)

    def decided(self, ticket, decision):
        self._decisions.add((ticket, decision))

    def acted(self, tool, ticket, needs_approval):
        self._effects[tool, ticket] += 1
        if self._effects[tool, ticket] > 1:
            self.faults.append(f"{tool} ran twice for {ticket}")
        if not self.is_current(ticket):
            self.faults.append(f"{tool} ran for {ticket}, which the latest input did not ask for")
        if needs_approval and (ticket, "approve") not in self._decisions:
            self.faults.append(f"{tool} ran for {ticket} without approval")

    def has_acted(self, tool, ticket):
        return self._effects[tool, ticket] > 0

    def asked(self, ticket):
        if not self.is_current(ticket):
            self.faults.append(f"a request for {ticket} was shown for a later input")

    def answered(self, results, places):
        """The graph has ended, and `results` are what it gave for these places."""
        self.is_answered = True
        if sorted(results) != sorted(f"Done: {self.ticket(place)}" for place in places):
            self.faults.append(f"{results} does not answer the latest input, {self.input}")
        for ticket in map(self.ticket, self._words):
            due = ["reserve"] if (ticket, "reject") in self._decisions else ["reserve", "pay"]
            self.faults += [
                f"{tool} never ran for {ticket}" for tool in due if not self.has_acted(tool, ticket)
            ]

    def check(self):
        assert not self.faults, "; ".join(self.faults)
