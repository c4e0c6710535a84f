"""One soak, from starting its servers to its verdict."""

import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import TimeoutExpired
from threading import Event

from harness.api import Api
from harness.broker import Broker
from harness.processes import Process, running
from harness.waiting import PATIENCE_S, Failure, wait_until

from . import faults, feeds, network, outputs, plans, scene
from .database import Database
from .gauges import Gauges
from .inputs import Inputs
from .operations import Operations
from .verdict import Verdict


class Soak:
    """`stack` stops all that it starts."""

    def __init__(self, inputs: Inputs, folder: Path, stack: ExitStack) -> None:
        self._inputs, self._folder, self._stack = inputs, folder, stack
        self._broker, self._database = Broker(folder, stack), Database(folder, stack)
        self._database.query(";".join([feeds.PAYMENTS_TABLE, *(table.definition() for table in outputs.TABLES)]))
        self._alerts = folder / "alerts.jsonl"
        stack.enter_context(running(self._broker.client("mosquitto_sub", "alerts"), self._alerts))
        self._plans = plans.Plans(self._broker, self._database, folder / "gate.y4m")
        scene.write(self._plans.recording, inputs.seconds)

    def run(self, garua: Path) -> Verdict:
        inputs, folder, verdict = self._inputs, self._folder, Verdict()
        testbed = self._start_testbed(garua)
        api, gauges = Api(folder / "cluster"), Gauges(inputs.seconds)
        operations = Operations(api, self._plans, inputs.seed, folder / "operations.log")
        jobs = feeds.jobs(inputs, self._broker, self._database, folder / "feeds.log")
        jobs += [partial(operations.run, inputs.seconds), partial(gauges.run, testbed.pid, folder / "gauges.csv")]
        try:
            for topic in ["alerts", *feeds.TOPICS]:
                self._broker.await_subscriber(topic)
            self._work(jobs, testbed)
            self._drain(api)
            wait_until("the testbed to see the plans end", lambda: testbed.poll() is not None)
        except (Failure, OSError, TimeoutExpired) as error:
            verdict.misses.append(str(error))
            testbed.terminate()
            testbed.wait(PATIENCE_S)

        tables = [table.compare(inputs, self._database) for table in outputs.TABLES]
        verdict.add_outputs([*tables, outputs.compare_alerts(inputs, self._alerts)])
        verdict.add_gauges(gauges)
        verdict.add_faults(faults.tally(inputs.seed, inputs.seconds))
        verdict.add_operations(operations)
        if (report := folder / "report.json").exists():
            verdict.add_report(json.loads(report.read_text()))
        else:
            verdict.misses.append(f"the testbed wrote no report; see {folder / 'testbed.log'}")
        return verdict

    def _start_testbed(self, garua: Path) -> Process:
        """Returns once it has applied the plans."""
        folder, (seed, seconds) = self._folder, (self._inputs.seed, self._inputs.seconds)
        shutil.copy(network.FILE, folder)
        for name in plans.NAMES:
            (folder / f"{name}.toml").write_text(self._plans.text(name, 1))
        scenario, log = folder / "soak.toml", folder / "testbed.log"
        scenario.write_text(
            f'network = "{network.FILE.name}"\nplans = {json.dumps([f"{name}.toml" for name in plans.NAMES])}\n'
            f'sample_every = "10s"\ntimeout = "{seconds + 10 * PATIENCE_S}s"\n{faults.timeline(seed, seconds)}'
        )
        testbed = self._stack.enter_context(running([garua, "testbed", "run", scenario, "--out", folder], log))
        wait_until("the plans to start", lambda: testbed.poll() is not None or "\nrunning" in log.read_text())
        if testbed.poll() is not None:
            raise Failure(f"the testbed did not start: {log.read_text()}")
        return testbed

    def _work(self, jobs: list[Callable[[Event], None]], testbed: Process) -> None:
        """Runs them side by side, until all have ended or one fails."""
        stop = Event()
        with ThreadPoolExecutor(len(jobs)) as pool:
            try:
                busy = {pool.submit(job, stop) for job in jobs}
                while busy:
                    ended, busy = wait(busy, timeout=1)
                    for job in ended:
                        job.result()
                    if testbed.poll() is not None:
                        raise Failure("the testbed ended before its time")
            finally:
                stop.set()

    def _drain(self, api: Api) -> None:
        """Waits for all output, and then ends the plans, so that whatever they still hold comes out too."""
        api.call("POST", "plans/video/stages/gate/rate", {"rate": None})
        for table in outputs.TABLES:
            table.await_rows(self._inputs, self._database)
        wait_until("all alerts", lambda: not outputs.compare_alerts(self._inputs, self._alerts).lost, every_s=5)
        for plan in ["sensors", "join"]:
            api.call("POST", f"plans/{plan}/pause")
