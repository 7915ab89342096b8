#!/usr/bin/env node
import { Command } from "commander";
import manifest from "../../package.json" with { type: "json" };
import { messageOf } from "../api/errors.ts";
import { inviteCommand, keysCommand } from "./admin-commands.ts";
import { agentCommand } from "./agent-command.ts";
import { planCommand } from "./plan/command.ts";
import { gatewayCommand, guardianCommand, operatorCommand } from "./programs.ts";
import { upCommand } from "./up/command.ts";

const berth = new Command("berth")
  .description("Serve many more models than fit on your GPUs.")
  .version(manifest.version)
  .addCommand(upCommand())
  .addCommand(planCommand())
  .addCommand(keysCommand())
  .addCommand(inviteCommand())
  .addCommand(operatorCommand())
  .addCommand(gatewayCommand(manifest.version))
  .addCommand(agentCommand())
  .addCommand(guardianCommand(), { hidden: true });

try {
  await berth.parseAsync();
} catch (error) {
  console.error(`berth: ${messageOf(error)}`);
  process.exitCode = 1;
}
// A command has finished its work when it returns. Open watches and timers must not keep the process.
process.exit();
