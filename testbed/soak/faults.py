"""The faults of a seed, as a scenario for `garua testbed run`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from random import Random

from . import network

# The share of the run after which a process is killed no more, so that a leak in it can show.
SPARED_FROM = {"cloud-1": 0.0, network.COORDINATOR: 0.15, "plant-1": 0.25}
FIRST_AT_S = 20
CALM_S = (10, 30)
OVERLAP_S = 8


@dataclass(frozen=True)
class Fault:
    kind: str
    begin: str
    end: str
    lasts_s: float


def _kill(random: Random, share: float) -> Fault:
    mortal = [name for name in network.NODES if share < SPARED_FROM.get(name, inf)]
    return _kill_of(random.choice(mortal), random)


def _kill_of(name: str, random: Random) -> Fault:
    # Some are back before anybody has missed them, and some only after they count as down.
    away_s = random.uniform(*random.choice([(0.1, 2), (2, 25)]))
    return Fault("kills", f'kill = "{name}"', f'restart = "{name}"\nwait = false', away_s)


def _freeze(random: Random, _: float) -> Fault:
    name = random.choice(network.NODES)
    return Fault("freezes", f'freeze = "{name}"', f'thaw = "{name}"', random.uniform(1, 20))


def _isolate(random: Random, _: float) -> Fault:
    site = random.choice(network.SITES)
    return Fault("partitions", f'isolate = "{site}"', f'heal = "{site}"', random.uniform(2, 40))


def _partition(random: Random, _: float) -> Fault:
    a, b = random.sample(network.SITES, 2)
    ends = random.choice([f'{{ between = ["{a}", "{b}"] }}', f'{{ from = "{a}", to = "{b}" }}'])
    return Fault("partitions", f"partition = {ends}", f"heal = {ends}", random.uniform(2, 40))


def _degrade(random: Random, _: float) -> Fault:
    a, b = random.sample(network.SITES, 2)

    def link(round_trip: str, loss: str) -> str:
        return f'link = {{ between = ["{a}", "{b}"], round_trip = "{round_trip}", loss = "{loss}" }}'

    return Fault(
        "bad links", link("400ms", "3%"), link(network.round_trip(a, b), network.loss()), random.uniform(20, 40)
    )


def _readdress(random: Random, _: float) -> Fault:
    step = f'change_address = "{random.choice(network.SITES_BEHIND_NAT)}"'
    return Fault("pairs of new NAT addresses", step, step, random.uniform(1, 10))


Draw = Callable[[Random, float], Fault]
OF_PROCESSES: list[Draw] = [_kill, _kill, _kill, _freeze]
OF_LINKS: list[Draw] = [_isolate, _isolate, _partition, _partition, _degrade, _readdress]


def _rounds(seed: int, seconds: int) -> Iterator[tuple[float, Fault]]:
    """Each round has a fault of a process, one of the network, or both at once. Then there is a calm."""
    random, at_s = Random(f"{seed} faults"), float(FIRST_AT_S)
    coordinator_dies_at_s = random.uniform(0, SPARED_FROM[network.COORDINATOR] * seconds / 2)
    while True:
        groups = random.choice([[OF_PROCESSES], [OF_LINKS], [OF_PROCESSES, OF_LINKS], [OF_PROCESSES, OF_LINKS]])
        faults = [random.choice(group)(random, (at_s + OVERLAP_S) / seconds) for group in groups]
        if coordinator_dies_at_s <= at_s < SPARED_FROM[network.COORDINATOR] * seconds:
            faults.append(_kill_of(network.COORDINATOR, random))
            coordinator_dies_at_s = seconds
        timed = [(at_s + random.uniform(0, OVERLAP_S), fault) for fault in faults]
        at_s = max(begins_s + fault.lasts_s for begins_s, fault in timed) + random.uniform(*CALM_S)
        if at_s > seconds:
            return
        yield from timed


def timeline(seed: int, seconds: int) -> str:
    """Every fault is over before `seconds`."""
    steps = []
    for at_s, fault in _rounds(seed, seconds):
        steps += [(at_s, fault.begin), (at_s + fault.lasts_s, fault.end)]
    return "".join(f'\n[[timeline]]\nat = "{round(at_s * 1000)}ms"\n{step}\n' for at_s, step in sorted(steps))


def tally(seed: int, seconds: int) -> Counter[str]:
    return Counter(fault.kind for _, fault in _rounds(seed, seconds))
