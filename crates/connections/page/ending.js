const ok = document.body.dataset.ok === "true";
window.opener?.postMessage({ swarmkitOAuth: ok }, location.origin);
// A provider's page may have cut this window off from its opener.
new BroadcastChannel("logins").postMessage({ ok, text: document.querySelector("p")?.textContent });
setTimeout(() => window.close(), ok ? 1200 : 6000);
export {};
