import type { KubeClient } from "../../kube/client.ts";
import type { Resources } from "../../kube/resources.ts";
import type { Keyring } from "../../rpc/keyring.ts";
import { Rights } from "../auth/rights.ts";
import { Agents } from "./agents.ts";
import { ChangeService } from "./changes.ts";
import { Directory } from "./directory.ts";
import { GuardService } from "./guard.ts";
import { HistoryService } from "./history.ts";
import { InferenceService } from "./inference.ts";
import { MemoryTaskService } from "./memory-tasks.ts";
import { MemoryService } from "./memory.ts";
import { OverviewService } from "./overview.ts";
import { Sight } from "./sight.ts";
import { TaskService } from "./tasks.ts";

/** The one layer behind every interface. Each call takes its caller, and checks that caller's rights. */
export interface Services {
  directory: Directory;
  inference: InferenceService;
  overview: OverviewService;
  changes: ChangeService;
  history: HistoryService;
  memory: MemoryService;
  memoryTasks: MemoryTaskService;
  tasks: TaskService;
  guard: GuardService;
}

export function createServices(
  kube: KubeClient,
  resources: Resources,
  keyring: Keyring,
  sharedNamespaces: readonly string[],
): Services {
  const rights = new Rights(kube);
  const agents = new Agents(resources.nodes, keyring);
  const directory = new Directory(resources.placements, rights, sharedNamespaces);
  const tasks = new TaskService(kube, resources.tasks, rights);
  const sight = new Sight(resources, directory, rights);
  return {
    directory,
    inference: new InferenceService(resources.placements, directory, agents),
    overview: new OverviewService(resources, directory, sight, agents),
    changes: new ChangeService(kube, resources, directory, rights, tasks),
    history: new HistoryService(directory, sight, agents),
    memory: new MemoryService(resources, directory, sight, agents),
    memoryTasks: new MemoryTaskService(directory, sight, rights, tasks, agents),
    tasks,
    guard: new GuardService(resources, directory, rights, agents),
  };
}
