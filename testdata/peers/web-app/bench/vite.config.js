export default { build: { rollupOptions: { input: ["meshling.html", "js-libp2p.html"] } } };
