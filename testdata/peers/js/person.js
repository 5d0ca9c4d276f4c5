// People at headless Chromium. Each line of JSON on stdin is one thing to do, and gets one line.
// A step is done in the tab that its `tab` names, or else in the first one.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";
import { faultsOf } from "./inspection.js";
import { Tab, consent } from "./tab.js";

// Nothing may go beyond loopback, and the provider's own pages ask for a web font.
const args = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"];
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium", args });

/** A profile with cookies of its own. @param {string} [server] a proxy for names under .test, whoever has certified them */
async function newProfile(server) {
  const proxy = server ? { server, bypass: "127.0.0.1" } : undefined;
  const context = await browser.newContext({ viewport: { width: 1000, height: 760 }, proxy, ignoreHTTPSErrors: Boolean(proxy) });
  const isOurs = (/** @type {string} */ host) => host === "127.0.0.1" || host === "localhost" || host.endsWith(".test");
  if (proxy) await context.route((url) => !isOurs(url.hostname), (route) => route.abort());
  return context;
}

/** @type {Map<string | undefined, Tab>} */
const tabs = new Map([[undefined, new Tab(await (await newProfile(process.argv[2])).newPage())]]);

/** @type {Record<string, (tab: Tab, step: any) => Promise<unknown>>} */
const STEPS = {
  open: ({ page }, { url }) => page.goto(url).then(() => null),
  reload: ({ page }) => page.reload().then(() => null),
  press: (tab, { name }) => tab.press(name),
  key: ({ page }, { key }) => page.keyboard.press(key),
  fill: async (tab, { label, text }) => (await tab.reach(tab.field(label))).fill(text),
  choose: async (tab, { label, option }) => (await tab.reach(tab.field(label))).selectOption({ label: option }),
  see: (tab, { text, within }) => tab.see(text, within),
  miss: (tab, { text, within }) => tab.showing(text, within).waitFor({ state: "hidden" }),
  read: (tab, { within }) => tab.part(within).innerText(),
  controls: (tab) => tab.controls().evaluateAll((all) => all.map((each) => each.ariaLabel ?? each.textContent)),
  evaluate: ({ page }, { script }) => page.evaluate(script),
  inspect: ({ page }, { screenshots }) => faultsOf(page, screenshots),
  offline: ({ page }, { is_offline }) => page.context().setOffline(is_offline),
  lifecycle: async ({ page }, { state }) => (await page.context().newCDPSession(page)).send("Page.setWebLifecycleState", { state }),
  consent: ({ page }, { account }) => consent(page, account),

  async new_tab({ page }, { called, is_beside, proxy }) {
    tabs.set(called, new Tab(await (is_beside ? page.context() : await newProfile(proxy)).newPage()));
  },
  async popup(tab, { name, called }) {
    tabs.set(called, new Tab(await tab.popupOf(name)));
  },
  close: ({ page }) => page.close(),
  async close_others({ page }) {
    await Promise.all(browser.contexts().filter((each) => each !== page.context()).map((each) => each.close()));
  },
  async connect(tab, { name, account }) {
    const popup = await tab.popupOf(name);
    await Promise.all([popup.waitForEvent("close"), consent(popup, account)]);
  },
  async device({ page }, { code, account }) {
    await page.locator("[name=user_code]").fill(code);
    await page.getByRole("button", { name: "Continue" }).click();
    await Promise.all([page.waitForURL(/interaction/), page.getByRole("button", { name: "Continue" }).click()]);
    await consent(page, account);
  },
  async reset({ page, errors }) {
    await page.goto("about:blank");
    await page.context().clearCookies();
    errors.length = 0;
  },
  async overflow({ page }, { width }) {
    await page.setViewportSize({ width, height: 760 });
    return page.evaluate(() => document.documentElement.scrollWidth - window.innerWidth);
  },
  screenshot: ({ page }, { path }) => page.screenshot({ path, fullPage: true }).then(() => null),
};

process.on("SIGTERM", () => browser.close().finally(() => process.exit()));
console.log(JSON.stringify({ browser: browser.version() }));
for await (const line of createInterface({ input: process.stdin })) {
  const step = JSON.parse(line);
  const tab = /** @type {Tab} */ (tabs.get(step.tab));
  const { page, errors } = tab;
  const result = await STEPS[step.cmd](tab, step).catch(async (error) => errors.push(error.message, await page.innerText("body").catch(String)));
  console.log(JSON.stringify({ ok: !errors.length, result, errors }));
}
await browser.close();
