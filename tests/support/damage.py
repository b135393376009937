"""Random faults in JSON data."""

import copy

JUNK = [None, True, -1, 0, 0.5, 10**400, float("nan"), "", "python"]
JUNK += [[], [[]], {}, ["exp"], {"kind": 1}]


def places(node):
    """Every (container, key) in some JSON data."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in list(keys):
        yield node, key
        yield from places(node[key])


def damage(intact, rng):
    """A copy with one value deleted or replaced."""
    damaged = copy.deepcopy(intact)
    every_place = list(places(damaged))
    container, key = every_place[rng.integers(len(every_place))]
    if rng.random() < 0.3:
        del container[key]
    else:
        container[key] = JUNK[rng.integers(len(JUNK))]
    return damaged
