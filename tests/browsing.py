"""Drives the browser with Textual's pilot."""

import asyncio
import contextlib
import time

from flowstate import reporting
from flowstate.cli.arguments import Arguments
from flowstate.cli.browser.app import Browser
from flowstate.cli.browsing import Backend


class User:
    def __init__(self, pilot):
        self.app, self.press, self._pilot = pilot.app, pilot.press, pilot

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, *texts):
        await self.waits_for(lambda: all(text in self.screen for text in texts))

    async def waits_for(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert not self.app.crash, repr(self.app.crash)
            assert time.monotonic() < deadline, self.screen
            await self._pilot.pause(0.02)
        await self._pilot.pause()

    async def filters(self, text):
        await self.press("/")
        self.app.focused.value = text  # Each key that the pilot presses takes a tenth of a second.
        await self.press("enter")


def browse(script, address, state="", size=(160, 40), **options):
    """Run `script(user)` on a browser, and return what it does."""

    async def run(app):
        async with app.run_test(size=size, notifications=True) as pilot:
            return await script(User(pilot))

    with contextlib.ExitStack() as stack:
        given = stack.enter_context(
            Arguments.take({"address": address, "state_name": state, "proto": None} | options, {})
        )
        app = Browser(Backend(given))
        app.animation_level = "none"
        stack.enter_context(reporting.to_command_line(app.warn))
        return asyncio.run(run(app))
