import { parser } from "@lezer/python";
import { badPaste, checkDepth, inBranch, lineAt, unknown, type Call, type Word } from "./call.ts";
import { toFlags } from "./python-flags.ts";
import { childrenOf, Constants, isWord, itemsOf, type PythonNode } from "./python-values.ts";

const LLAMA = /^(?:llama_cpp\.(?:llama\.)?)?Llama(\.from_pretrained)?$/;
/** The environment is kept among the variables, under names that no script can use. */
const ENVIRON = "os.environ ";

/** Every construction of llama-cpp-python's `Llama` in a snippet, in order. */
export function pythonCalls(source: string): Call[] {
  // Every spelling of the class needs its name somewhere, and a shell script is slow to read as Python.
  if (!source.includes("Llama")) return [];
  const tree = parser.parse(source);
  let depth = 0;
  tree.iterate({ enter: () => checkDepth(++depth), leave: () => (depth -= 1) });
  const snippet = new Snippet(source);
  snippet.visit(tree.topNode);
  return snippet.calls;
}

class Snippet {
  readonly calls: Call[] = [];
  private readonly constants: Constants;

  constructor(private readonly source: string) {
    this.constants = new Constants(source);
  }

  visit(node: PythonNode): void {
    const children = childrenOf(node);
    const descend = (): void => children.forEach((child) => this.visit(child));
    const isCertainToRun = ["WithStatement", "TryStatement"].includes(node.parent?.name ?? "") && isFirstBody(node);
    if (node.name === "FunctionDefinition" || (node.name === "Body" && !isCertainToRun))
      return inBranch(this.constants.variables, (name) => this.doubtful(name), descend);
    if (node.name === "ParamList" || node.name === "ForStatement") this.forgetTargets(node);
    descend();
    if (node.name === "ImportStatement") this.import(node);
    if (node.name === "AssignStatement") this.assign(children);
    if (node.name === "UpdateStatement") this.forget(children[0]);
    if (node.name === "CallExpression") this.call(children);
  }

  /** An import in a branch still names what it named. */
  private doubtful(name: string): Word {
    const value = this.constants.variables.get(name);
    return isWord(value) && !value.isKnown ? value : unknown(name);
  }

  private forget(target: PythonNode | undefined): void {
    if (target?.name === "MemberExpression") return this.forget(target.firstChild ?? undefined);
    const name = this.constants.textOf(target);
    const value = this.constants.variables.get(name);
    if (target?.name === "VariableName" && !(isWord(value) && !value.isKnown))
      this.constants.variables.set(name, unknown(name));
  }

  private forgetTargets(node: PythonNode): void {
    const end = node.getChild("in")?.from ?? node.to;
    for (const name of node.getChildren("VariableName"))
      if (name.from < end && name.prevSibling?.name !== "AssignOp") this.forget(name);
  }

  private import(node: PythonNode): void {
    const keyword = node.getChild("import");
    const textOf = (nodes: PythonNode[]): string => nodes.map((part) => this.constants.textOf(part)).join("");
    const module = textOf(childrenOf(node).filter(({ name, to }) => name !== "from" && to <= (keyword?.from ?? 0)));
    for (const item of itemsOf(node)) {
      const parts = item.filter(({ from }) => from >= (keyword?.to ?? 0));
      const isAliased = parts.at(-2)?.name === "as";
      const name = textOf(isAliased ? parts.slice(0, -2) : parts);
      if (isAliased || module)
        this.constants.variables.set(textOf(parts.slice(-1)), unknown(module ? `${module}.${name}` : name));
    }
  }

  private assign(children: PythonNode[]): void {
    const { constants } = this;
    const last = children.findLastIndex(({ name }) => name === "AssignOp");
    const isUnpacking = children.some(({ name }) => name === ",");
    const value = constants.valueOf(children[last + 1]);
    for (const target of children.slice(0, Math.max(0, last))) {
      const [owner, key] = childrenOf(target);
      if (target.name === "MemberExpression" && constants.wordOf(owner).text === "os.environ")
        constants.variables.set(ENVIRON + constants.wordOf(key).text, value);
      else if (target.name === "VariableName" && !isUnpacking) constants.variables.set(constants.textOf(target), value);
      else this.forget(target);
    }
  }

  private call([callee, list]: PythonNode[]): void {
    const { constants } = this;
    const name = constants.wordOf(callee);
    const match = name.isKnown ? null : LLAMA.exec(name.text);
    if (!match || !list) {
      // A method may change its list or dictionary.
      const owner = callee?.name === "MemberExpression" ? constants.valueOf(callee.firstChild ?? undefined) : null;
      if (owner instanceof Map || Array.isArray(owner)) this.forget(callee);
      return;
    }
    list.toTree().iterate({
      enter: ({ type, from }) => {
        if (type.isError) throw badPaste(`is not valid Python, on line ${lineAt(this.source, list.from + from)}.`);
      },
    });
    const env = [...constants.variables].flatMap(([key, value]): [string, Word][] =>
      key.startsWith(ENVIRON) && isWord(value) ? [[key.slice(ENVIRON.length), value]] : [],
    );
    const args = toFlags(constants.argumentsOf(list), match[1] !== undefined);
    this.calls.push({ program: "python", args, env: new Map(env) });
  }
}

const isFirstBody = (body: PythonNode): boolean => body.parent?.getChild("Body")?.from === body.from;
