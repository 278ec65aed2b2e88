// A stock Firefox, driven over WebDriver BiDi. Playwright 1.65 and later send a command that Firefox 153 lacks.

import { type Browser, firefox } from "playwright-core";
import { findBrowser } from "./browser";
import { PATIENCE_MS } from "./server";

/** No name resolves, and all that Firefox would fetch or report by itself is off. The tests use 127.0.0.1. */
const OFFLINE = {
  "network.dns.disabled": true,
  "network.trr.mode": 5,
  "network.proxy.type": 0,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "network.prefetch-next": false,
  "services.settings.server": "data:,#remote-settings-dummy/v1",
  "app.normandy.enabled": false,
  "app.update.disabledForTesting": true,
  "browser.region.network.url": "",
  "browser.region.update.enabled": false,
  "browser.safebrowsing.update.enabled": false,
  "browser.topsites.contile.enabled": false,
  "datareporting.healthreport.uploadEnabled": false,
  "datareporting.policy.dataSubmissionEnabled": false,
  "datareporting.usage.uploadEnabled": false,
  "dom.push.connection.enabled": false,
  "extensions.blocklist.enabled": false,
  "extensions.systemAddon.update.enabled": false,
  "media.gmp-manager.updateEnabled": false,
  "toolkit.telemetry.enabled": false,
  "toolkit.telemetry.unified": false,
  "toolkit.telemetry.server": "",
};

export function launchFirefox(): Promise<Browser> {
  return firefox.launch({
    channel: "moz-firefox",
    executablePath: findBrowser("FIREFOX", ["firefox", "firefox-esr"]),
    firefoxUserPrefs: {
      ...OFFLINE,
      // A test fills the clipboard without a click.
      "dom.events.testing.asyncClipboard": true,
      // Firefox would report its own request for an icon as the page's breach of its policy.
      "browser.chrome.site_icons": false,
    },
    // With this, Firefox would rather crash than connect to another host.
    env: { ...process.env, MOZ_DISABLE_NONLOCAL_CONNECTIONS: "1" },
    timeout: PATIENCE_MS,
  });
}
