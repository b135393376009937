import pytest

from harness import Race, format_table

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--no-peers", action="store_true", help="time cylogit alone")


def pytest_configure(config):
    config.stash[ROWS] = []


@pytest.fixture
def race(benchmark, pytestconfig):
    """The timer for one row of the table."""
    return Race(benchmark, pytestconfig.stash[ROWS], not pytestconfig.getoption("no_peers"))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash[ROWS]
    if any(row.remarks for row in rows):
        terminalreporter.section("every peer")
        for row in rows:
            if row.remarks:
                terminalreporter.line(f"{row.label}: {'; '.join(row.remarks)}")
    if rows:
        terminalreporter.section("ratios")
        for line in format_table(rows):
            terminalreporter.line(line)
