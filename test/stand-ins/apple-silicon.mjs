// Preloaded into an agent, so that it takes the paths that it takes on a Mac.
Object.defineProperties(process, { platform: { value: "darwin" }, arch: { value: "arm64" } });
