"""The fixtures that the tests of the npm package share."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from browser import Tab
from logins import Person
from processes import Process
from web_app import Node, Page, Scripts, build, serving


@pytest.fixture(scope="session")
def project(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("user") / "project"
    build(folder)
    return folder


@pytest.fixture(scope="session")
def site(project: Path) -> Iterator[str]:
    with serving(project / "dist") as url:
        yield url


@pytest.fixture
def tab(browser: Person) -> Iterator[Tab]:
    yield Tab.of_new_profile(browser)
    browser.ok("close_others")


@pytest.fixture
def page(tab: Tab, site: str) -> Page:
    return Page(tab, site)


@pytest.fixture
def start_node(project: Path, tmp_path: Path, start: Callable[..., Process]) -> Callable[[], Node]:
    return lambda: Node(start(["node", str(project / "out/node.js")]), tmp_path)


@pytest.fixture(params=["chromium", "node"])
def start_js(request: pytest.FixtureRequest) -> Callable[[], Scripts]:
    """Starts another tab of one profile, or another Node process."""
    if request.param == "node":
        return request.getfixturevalue("start_node")
    return request.getfixturevalue("page").beside
