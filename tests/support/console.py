"""The console as a browser meets it: by plain HTTP with cookies, or in Chromium."""

import re
import shutil
from contextlib import asynccontextmanager
from html import unescape
from html.parser import HTMLParser
from operator import itemgetter

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from devstack.tools import HEADLESS_CHROMIUM

HOME = "/console/w/default"
_PATIENCE_MILLISECONDS = 45_000
_OWN_LINK = re.compile(r'<a\s(?:[^>]*?\s)?href="(/[^"]*)"')
_HAS_A_TABLE = re.compile("/samples|/compare$")
_CALL_NOBODY = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


class Visitor(httpx.AsyncClient):
    """Relative paths are under the default workspace's pages."""

    def __init__(self, platform):
        super().__init__(
            base_url=platform.url + HOME,
            follow_redirects=True,
            timeout=90,
            trust_env=False,
            verify=False,  # it is plain HTTP, and the certificates are slow to load
        )
        self.origin = platform.url
        self.csrf = ""

    async def sign_in(self, token):
        page = await self.get(f"{self.origin}/console/sign-in")
        self.csrf = csrf_of(page)
        page = await self.send_form(str(page.url), {"_intent": "token", "token": token})
        self.csrf = csrf_of(page)
        return page

    async def sign_in_as(self, name, password):
        page = await self.get(f"{self.origin}/console/sign-in")
        self.csrf = csrf_of(page)
        fields = {"workspace": "default", "name": name, "password": password}
        return await self.send_form(str(page.url), fields)

    async def send_form(self, path, fields=None):
        return await self.post(path, data={"_csrf": self.csrf, **(fields or {})})

    async def crawl(self):
        """Every page and download that links lead to, by address.

        The links of a table of samples combine without end, so one must bring a key that is new.
        Addresses that differ only in the order of their keys are one.
        """
        seen, waiting, tried, asked = {}, [f"{HOME}/runs"], set(), set()
        while waiting:
            address = waiting.pop()
            url = httpx.URL(address)
            keys = {(url.path, key) for key in ("", *url.params)}
            request = (url.path, *sorted(url.params.multi_items(), key=itemgetter(0)))
            if request not in asked and not (_HAS_A_TABLE.search(url.path) and keys <= tried):
                tried |= keys
                asked.add(request)
                seen[address] = response = await self.get(self.origin + address)
                if address.startswith("/console/"):
                    links = map(unescape, _OWN_LINK.findall(response.text))
                    waiting += [link for link in links if link not in seen]
        return seen


def csrf_of(page):
    return re.search(r'name="_csrf" value="(\w+)"', page.text)[1]


def elements(page, *names):
    """The attributes of each element with one of these names, or of every element."""
    found = []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            if tag in names or not names:
                found.append({"tag": tag, **dict(attributes)})

    Reader().feed(page.text)
    return found


class Chromium:
    """Each page has cookies of its own. A script error or a blocked resource fails the test."""

    def __init__(self, browser):
        self._browser = browser
        self.faults = []

    async def page(self, platform, **options):
        context = await self._browser.new_context(base_url=platform.url, **options)
        context.set_default_timeout(_PATIENCE_MILLISECONDS)
        context.on("dialog", lambda dialog: dialog.accept())
        context.on("weberror", lambda thrown: self.faults.append(str(thrown.error)))
        context.on("console", self._note_violation)
        page = await context.new_page()
        await page.goto("/")
        return page

    async def as_administrator(self, platform, **options):
        page = await self.page(platform, **options)
        await sign_in_by_token(page, platform.admin_token)
        return page

    async def as_member(self, platform, name, password):
        page = await self.page(platform)
        await fill(page, {"Name": name, "Password": password})
        await press(page, "Sign in")
        await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)


@asynccontextmanager
async def opened_chromium():
    path = shutil.which(HEADLESS_CHROMIUM) or shutil.which("chromium")
    if path is None:
        pytest.fail("the console's tests need Chromium on PATH (apt-get install chromium)")
    expect.set_options(timeout=_PATIENCE_MILLISECONDS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=_CALL_NOBODY)
        chromium = Chromium(browser)
        yield chromium
        await browser.close()
    assert chromium.faults == []


async def sign_in_by_token(page, token):
    await page.get_by_role("link", name="Use a token").click()
    await page.get_by_label("Token").fill(token)
    await press(page, "Sign in")
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def control(within, label):
    return within.get_by_label(label, exact=True).filter(visible=True)


async def fill(within, texts):
    for label, text in texts.items():
        await control(within, label).fill(text)


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def follow(within, name):
    """Click a link, and wait until the new page's scripts have run."""
    page = getattr(within, "page", within)
    async with page.expect_navigation():
        await within.get_by_role("link", name=name, exact=True).first.click()
