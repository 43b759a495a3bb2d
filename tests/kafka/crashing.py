"""The command line, which kills itself at one step of its third checkpoint with new records."""

import os
import signal
import sys

from streamdml import cli
from streamdml.base.storage import disk
from streamdml.kafka.dead_letters import DeadLetters
from streamdml.kafka.membership import Membership
from streamdml.kafka.publisher import Publisher
from streamdml.stream.engine import Engine
from streamdml.stream.folder import StateFolder

# Each is killed just before this call.
STEPS = {
    "learned": (DeadLetters, "deliver"),
    "letters delivered": (StateFolder, "save"),
    "draft written": (os, "replace"),
    "draft renamed": (disk, "sync_folder"),
    "saved": (Publisher, "send"),
    "published": (Membership, "commit"),
    "offsets handed over": (Engine, "run"),
}


def main():
    owner, name = STEPS[sys.argv.pop(1)]
    polls, run = [], Engine.run
    Engine.run = lambda *arguments: polls.append(run(*arguments))
    step = getattr(owner, name)

    def fatal(*arguments):
        if len(polls) >= 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*arguments)

    setattr(owner, name, fatal)
    cli.main()


if __name__ == "__main__":
    main()
