"""A tab of Chromium, for tests of pages. `person.js` does each step."""

import itertools
import os
from typing import Any

from logins import Person

_NUMBERS = itertools.count()


class Tab:
    """Reaches each control by the keyboard. While a dialog is open, only that can be seen.

    `within` is a section's title, or a row as `Servers/notes`.
    """

    def __init__(self, browser: Person) -> None:
        self._browser = browser
        self._name = f"tab {next(_NUMBERS)}"

    @classmethod
    def of_new_profile(cls, browser: Person, proxy: str | None = None) -> "Tab":
        tab = cls(browser)
        browser.ok("new_tab", called=tab._name, proxy=proxy)
        return tab

    def beside(self) -> "Tab":
        """Another tab of the same profile."""
        tab = Tab(self._browser)
        self.do("new_tab", called=tab._name, is_beside=True)
        return tab

    def popup(self, button: str) -> "Tab":
        tab = Tab(self._browser)
        self.do("popup", name=button, called=tab._name)
        return tab

    def do(self, step: str, **members: Any) -> Any:
        reply = self._browser.ask(step, tab=self._name, **members)
        assert reply["ok"], "\n".join(reply["errors"])
        return reply.get("result")

    def press(self, *names: str) -> None:
        for name in names:
            self.do("press", name=name)

    def fill(self, texts: dict[str, str]) -> None:
        for label, text in texts.items():
            self.do("fill", label=label, text=text)

    def choose(self, label: str, option: str) -> None:
        self.do("choose", label=label, option=option)

    def see(self, text: str, within: str | None = None) -> None:
        """Also fails if the focus has dropped to the body."""
        self.do("see", text=text, within=within)

    def miss(self, text: str, within: str | None = None) -> None:
        """Waits for a text to go."""
        self.do("miss", text=text, within=within)

    def read(self, within: str | None = None) -> str:
        return str(self.do("read", within=within))

    def controls(self) -> list[str]:
        return list(self.do("controls"))

    def evaluate(self, script: str) -> Any:
        return self.do("evaluate", script=script)

    def sign_in(self, token: str) -> None:
        self.press("Sign in with a token")
        self.submit_token(token)

    def submit_token(self, token: str) -> None:
        self.fill({"API key or token": token})
        self.press("Sign in")

    def connect(self, name: str, account: str = "tester") -> None:
        self.popup(f"Connect {name}").do("consent", account=account)
        self.see(f"Connected {name}.")

    def run_tool(self, server: str, expected: str) -> None:
        """Runs its first tool, with no arguments."""
        self.press(f"Try a tool of {server}")
        self.see("It takes no arguments.")
        self.press("Run")
        self.see(expected)
        self.press("Close")

    def inspect(self, state: str) -> None:
        """Runs axe-core and looks for overflow: in light on a desktop, and in dark on a phone.

        If `PAGE_SCREENSHOTS` names a folder, pictures of both go there.
        """
        folder = os.environ.get("PAGE_SCREENSHOTS")
        faults = self.do("inspect", screenshots=folder and f"{folder}/{state}")
        assert not faults, "\n".join(faults)
