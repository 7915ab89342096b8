module.exports = {
  forbidden: [
    { name: "no-cycles", severity: "error", from: {}, to: { circular: true } },
    {
      name: "programs-stay-apart",
      severity: "error",
      from: { path: "^src/(operator|agent|gateway)/" },
      to: { path: "^src/(operator|agent|gateway|cli)/", pathNot: "^src/$1/" },
    },
    {
      name: "shared-code-knows-no-program",
      severity: "error",
      from: { path: "^src/(gguf|kube|llama|rpc|runtime)/" },
      to: { path: "^src/(operator|agent|gateway|cli)/" },
    },
    {
      name: "api-and-planner-do-no-io",
      severity: "error",
      from: { path: "^src/(api|planner)/" },
      to: { pathNot: "^src/(api|planner)/|^node_modules/zod/" },
    },
    { name: "no-test-code-in-the-product", severity: "error", from: { path: "^src/" }, to: { path: "^test/" } },
  ],
  options: {
    doNotFollow: { path: "node_modules" },
    exclude: { path: "\\.test\\.ts$" },
    tsPreCompilationDeps: true,
    enhancedResolveOptions: { exportsFields: ["exports"], conditionNames: ["import", "node", "default"] },
  },
};
