// Preloaded into an agent, so that it takes the paths that it takes on a Mac.
// This one picks its native code by the platform, so it is loaded while that is still the true one.
import "libsql";

Object.defineProperties(process, { platform: { value: "darwin" }, arch: { value: "arm64" } });
