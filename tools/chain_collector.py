"""Which questions the chain writer asks, in what order, and when it has enough."""

import random
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from tqdm import tqdm

from nanocot.process import InputError
from nanocot.rows.examples import Example
from nanocot.rows.task import Task
from nanocot.tools.chain_folder import Journal, name_of
from nanocot.tools.chain_replies import Rejected, Reply, Unreadable, judge
from nanocot.tools.chain_server import EXCERPT, Server

# So many in a row stop the run. A weak model is often wrong, but seldom unreadable.
MOST_UNREADABLE = 20
MOST_REJECTED = 100


class Collector:
    """Turns replies into training rows, beginning with the replies that the journal holds."""

    def __init__(self, task: Task, journal: Journal, wanted: int):
        self.task = task
        self.journal = journal
        self.wanted = wanted
        self.order = random.Random(0).sample(range(len(task.train)), len(task.train))
        self.rows_by_name: dict[str, list[int]] = {}  # rows with the same question share a reply
        for index in self.order:
            name = name_of(task.train[index].question)
            self.rows_by_name.setdefault(name, []).append(index)
        if not journal.answered() <= self.rows_by_name.keys():
            raise InputError(f"{journal.path.parent} was written for other data; name a new --out")

        self.kept: dict[int, Example] = {}
        self.rejected: dict[int, Rejected] = {}
        for name, replies in journal.replies.items():
            if name in self.rows_by_name:
                self.settle(name, replies[-1])

        self.unreadable_in_a_row = 0
        self.rejected_in_a_row = 0
        self.last_rejection = ""

    def settle(self, name: str, reply: Reply) -> None:
        for index in self.rows_by_name[name]:
            try:
                self.kept[index] = judge(self.task.train[index], reply, self.task.summaries)
                self.rejected.pop(index, None)
            except Rejected as rejection:
                self.rejected[index] = rejection.with_traceback(None)

    def is_kept(self, name: str) -> bool:
        return any(index in self.kept for index in self.rows_by_name[name])

    def still_to_ask(self) -> list[str]:
        """Those asked least often come first, so that rows which always fail cannot stop every run at its start."""
        names = [name for name in self.rows_by_name if not self.is_kept(name)]
        return sorted(names, key=lambda name: len(self.journal.replies.get(name, [])))

    def collect(self, server: Server, workers: int) -> None:
        """Ask each open question once, until enough rows are kept or the server is stopped."""
        names = self.still_to_ask()[::-1]
        under_way: dict[Future, str] = {}
        bar = tqdm(total=self.wanted, initial=min(len(self.kept), self.wanted), desc="rows kept", disable=None)
        with bar, ThreadPoolExecutor(workers) as pool:
            try:
                while True:
                    room = min(workers, self.wanted - len(self.kept))  # never more requests than rows still wanted
                    while names and len(under_way) < room and not server.stopped.is_set():
                        name = names.pop()
                        under_way[pool.submit(self.fetch, server, name)] = name
                    if not under_way:
                        break
                    for future in wait(under_way, return_when=FIRST_COMPLETED).done:
                        name = under_way.pop(future)
                        if reply := future.result():
                            self.settle(name, reply)
                            self.stop_if_futile(server, name, reply)
                    bar.update(min(len(self.kept), self.wanted) - bar.n)
            finally:
                server.stopped.set()  # on Ctrl-C, the requests under way still reach the journal

    def fetch(self, server: Server, name: str) -> Reply | None:
        """Ask the question, and put the reply in the journal. It runs in a thread."""
        row = self.task.train[self.rows_by_name[name][0]]
        reply = server.ask(row.question, self.task.summaries)
        if reply:
            self.journal.add(name, reply)
        return reply

    def stop_if_futile(self, server: Server, name: str, reply: Reply) -> None:
        """Count the bad replies in a row, and stop the server at too many."""
        if self.is_kept(name):
            self.unreadable_in_a_row = 0
            self.rejected_in_a_row = 0
            return
        rejection = self.rejected[self.rows_by_name[name][0]]
        self.last_rejection = f"{rejection}: {reply.content[:EXCERPT]!r}"
        self.rejected_in_a_row += 1
        if isinstance(rejection, Unreadable):
            self.unreadable_in_a_row += 1
        else:
            self.unreadable_in_a_row = 0

        if self.unreadable_in_a_row == MOST_UNREADABLE:
            server.stop(f"{MOST_UNREADABLE} replies in a row were unreadable (the last, {self.last_rejection})")
        if self.rejected_in_a_row == MOST_REJECTED:
            server.stop(f"{MOST_REJECTED} replies in a row were rejected (the last, {self.last_rejection})")

    def rows(self) -> list[Example]:
        """The rows that are wanted, in the source's order."""
        chosen = [index for index in self.order if index in self.kept][: self.wanted]
        return [self.kept[index] for index in sorted(chosen)]

    def reasons(self) -> Counter[str]:
        return Counter(str(rejection) for rejection in self.rejected.values())
