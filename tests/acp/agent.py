"""A small ACP agent that follows a script: `agent.py HOME`. It stores its sessions in HOME.

It needs only the standard library, so that it starts at once. Like the real ones, it replays a
session that is loaded, and neither goes on nor asks again until it is prompted.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HOME = Path(sys.argv[1])
SCRIPT = json.loads((HOME / "script.json").read_text())
OPTIONS = [
    {"optionId": k, "name": k, "kind": k} for k in ("allow_always", "allow_once", "reject_once")
]
NAMES = "auto", "ask", "default"
MODES = {"currentModeId": "auto", "availableModes": [{"id": m, "name": m} for m in NAMES]}


class Cancelled(Exception):
    pass


def send(stream=sys.stdout, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=stream, flush=True)


def log(name, value):
    with (HOME / name).open("a") as file:
        file.write(json.dumps(value) + "\n")


class Session:
    def __init__(self, id, params):
        self.id, self.file = id, HOME / f"session-{id}"
        self.state = {"at": 0, "told": "", "updates": [], "answer": None}
        self.mode, self.servers, self.server = "auto", params["mcpServers"], None

    def save(self, ahead=0):
        state = self.state | {"at": self.state["at"] + ahead}
        self.file.with_suffix(".new").write_text(json.dumps(state))
        self.file.with_suffix(".new").replace(self.file)

    def update(self, kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        self.state["updates"].append(update)
        send(method="session/update", params={"sessionId": self.id, "update": update})

    def say(self, text, kind="agent_message_chunk"):
        for part in text[:3], text[3:]:
            self.update(kind, content={"type": "text", "text": part})

    def prompt(self, blocks):
        state, text = self.state, blocks[0]["text"]
        log("prompts", {"session": self.id, "text": text, "media": blocks[1:]})
        is_old = "was interrupted. Go on" in text or text.split("\n\nThis may")[0] in state["told"]
        state["told"] += text
        self.told = text
        if state["answer"] is not None and is_old:
            return self.answer(**state["answer"])
        state["answer"] = None
        self.save()
        while state["at"] < len(SCRIPT["steps"]):
            step = dict(SCRIPT["steps"][state["at"]])
            is_due = step.pop("when", "") in state["told"]
            if is_due and step["do"] == "answer":
                state["at"] += 1
                state["answer"] = step if step.get("repeats", True) else None
                self.save()
                return self.answer(**step)
            if is_due:
                getattr(self, step["do"])(**step)
            state["at"] += 1
            self.save()
        return self.answer(text="I have nothing to add.")

    def answer(self, text="", tool="", args=None, stop="end_turn", **_):
        if tool:
            self.use(tool=tool, args=args)
        self.say(text)
        if cost := SCRIPT.get("cost"):
            self.spend(cost=cost)
        usage = {"totalTokens": 120, "inputTokens": 60, "cachedReadTokens": 40, "outputTokens": 20}
        return {"stopReason": stop, "usage": usage}

    def spend(self, cost=0, context=0, **_):
        total = self.state["cost"] = self.state.get("cost", 0) + cost
        priced = {"cost": {"amount": total, "currency": "USD"}} if cost else {}
        self.update("usage_update", used=context, size=1000, **priced)

    def tell(self, text, thought="", seconds=0, **_):
        time.sleep(seconds)
        if thought:
            self.say(thought, "agent_thought_chunk")
        self.say(text)

    def send(self, update, **_):
        self.update(update.pop("sessionUpdate"), **update)

    def wait(self, **_):
        """Work until the prompt is cancelled, and go on with the next step after that."""
        self.state["at"] += 1
        self.save()
        log("waiting", self.id)
        for line in sys.stdin:
            if json.loads(line).get("method") == "session/cancel":
                raise Cancelled

    def die(self, text, **_):
        self.state["at"] += 1
        self.save()
        sys.exit(text)

    def call(self, fields, act, mention, asks=True):
        """A call of which it has been told that it is settled is not made again."""
        news = [part for part in self.told.split("Your call ")[1:] if mention in part]
        if news and "same call again" not in news[-1] and self.state.pop("begun", None):
            return
        id = SCRIPT.get("call_id") or os.urandom(4).hex()
        self.state["begun"] = True
        self.save()
        self.update("tool_call", toolCallId=id, status="in_progress", **fields)
        if asks and self.mode == "ask" and not self.is_permitted(id):
            self.update("tool_call_update", toolCallId=id, status="failed")
            raise Cancelled
        output = act()
        self.state["begun"] = None
        self.save(ahead=self.state["answer"] is None)
        if output is not None:
            self.update("tool_call_update", toolCallId=id, status="completed", rawOutput=output)

    def is_permitted(self, id):
        params = {"sessionId": self.id, "toolCall": {"toolCallId": id}, "options": OPTIONS}
        send(id=id, method="session/request_permission", params=params)
        for line in sys.stdin:
            if (message := json.loads(line)).get("id") == id:
                return message["result"]["outcome"].get("optionId") == "allow_once"
        sys.exit()

    def run(self, command, asks=True, then="", reports_end=True, **_):
        """`then` is the command that it asks for in place of this one after an interruption."""
        command = then if then and self.state.get("begun") else command

        def act():
            options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
            done = subprocess.run(command, shell=True, start_new_session=True, **options)
            return done.stdout if reports_end else None

        given = {"command": command, "cwd": str(Path.cwd()), "description": os.urandom(2).hex()}
        fields = {"kind": "execute", "title": command, "rawInput": given}
        self.call(fields, act, json.dumps(command)[:100], asks)

    def edit(self, path, text, asks=True, **_):
        file = Path(path).absolute()
        old = file.read_text() if file.exists() else None
        diff = {"type": "diff", "path": str(file), "oldText": old, "newText": text}
        fields = {"kind": "edit", "title": "Edit", "content": [diff]}
        self.call(fields, lambda: file.write_text(text) and "", path, asks)

    def announce(self, fields, **_):
        self.call(fields, str, fields["title"])

    def read(self, path, **_):
        file = Path(path).absolute()
        fields = {"kind": "read", "title": "Read", "locations": [{"path": str(file)}]}
        self.call(fields, file.read_text, path, asks=False)

    def use(self, tool, args, **_):
        def act():
            log("offered", self.request("tools/list")["tools"])
            result = self.request("tools/call", name=tool, arguments=args)
            log("results", result)
            if "being interrupted" in result["content"][0]["text"]:
                raise Cancelled
            self.state["told"] += result["content"][0]["text"]
            return result["content"][0]["text"]

        self.call({"kind": "other", "title": f"victor_{tool}", "rawInput": args}, act, tool)

    def request(self, method, **params):
        if not self.server:
            command = [self.servers[0]["command"], *self.servers[0]["args"]]
            self.server = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)
            self.request("initialize", protocolVersion="2025-06-18", capabilities={})
        send(self.server.stdin, id=1, method=method, params=params)
        return json.loads(self.server.stdout.readline())["result"]


def respond(session, method, params):
    if method == "initialize":
        capabilities = {"loadSession": True, "promptCapabilities": {"image": True}}
        return session, {"protocolVersion": 1, "agentCapabilities": capabilities}
    if method == "session/new":
        session = Session(os.urandom(8).hex(), params)
        return session, {"sessionId": session.id, "modes": MODES}
    if method == "session/load":
        session = Session(params["sessionId"], params)
        session.state = json.loads(session.file.read_text())
        for update in session.state["updates"]:
            send(method="session/update", params={"sessionId": session.id, "update": update})
        return session, {"modes": MODES}
    if method == "session/set_mode":
        session.mode = params["modeId"]
        return session, {}
    try:
        return session, session.prompt(params["prompt"])
    except Cancelled:
        return session, {"stopReason": "cancelled"}


def main():
    log("processes", {"pid": os.getpid(), "environment": dict(os.environ)})
    session = None
    for line in sys.stdin:
        message = json.loads(line)
        if "id" not in message or "method" not in message:
            continue
        if error := SCRIPT.get("errors", {}).get(message["method"]):
            send(id=message["id"], error=error)
            continue
        try:
            session, result = respond(session, message["method"], message["params"])
            send(id=message["id"], result=result)
        except FileNotFoundError:
            send(id=message["id"], error={"code": -32002, "message": "Resource not found"})


main()
