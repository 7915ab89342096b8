import { forEachChild, parse, type Assignment, type Command, type SyntaxNode } from "unbash";
import { badPaste, checkDepth, checkLength, inBranch, joinWords, lineAt, unknown } from "./call.ts";
import type { Call, Surroundings, Word } from "./call.ts";
import { findCall, limitOf } from "./launchers.ts";
import { expand, expandWhole, type Variables } from "./shell-words.ts";

const DECLARES = ["export", "declare", "local", "readonly", "typeset"];
/** How many times longer than the longest paste its variables may make it. */
const MOST_GROWTH = 4;
const SHELLS = ["sh", "bash", "zsh"];
/** The limit is kept as a variable that no script can name, so that branches put it in doubt too. */
const LOCK_LIMIT = "ulimit -l";

/** Every start of llama.cpp in a script, in order. */
export const shellCalls = (source: string): Call[] => new Script(source, new Map(), 0, { characters: 0 }).calls;

class Script {
  readonly calls: Call[] = [];
  private readonly variables: Variables;
  private readonly exported: Set<string>;
  private end = 0;

  constructor(
    source: string,
    env: Surroundings["env"],
    depth: number,
    private readonly expanded: { characters: number },
  ) {
    this.variables = new Map([...env].map(([name, value]) => [name, [value]]));
    this.exported = new Set(env.keys());
    const script = parse(source);
    this.visit(script, depth);
    // What follows the command is often its output, which need not be valid.
    const error = script.errors?.find(({ pos }) => this.calls.length === 0 || pos <= this.end);
    if (error && /llama-(server|cli)/.test(source))
      throw badPaste(`is not valid shell, on line ${lineAt(source, error.pos)}: ${error.message}.`);
  }

  private visit(node: SyntaxNode, depth: number): void {
    checkDepth(depth);
    if (node.type === "Command") return this.run(node, depth);
    const descend = (): void => {
      if (node.type === "For") this.variables.set(node.name.value, [unknown(`$${node.name.value}`)]);
      forEachChild(node, (child) => {
        const isAlternative = node.type === "AndOr" && child !== node.commands[0] && isAfterTest(node.commands[0]);
        if (isAlternative) this.branch(() => this.visit(child, depth + 1));
        else this.visit(child, depth + 1);
      });
    };
    if (node.type === "CompoundList") this.branch(descend);
    else descend();
  }

  private branch(read: () => void): void {
    inBranch(this.variables, (name) => [unknown(`$${name}`)], read);
  }

  private run(command: Command, depth: number): void {
    const assignments = command.prefix.filter((item) => item.type === "Assignment");
    if (!command.name) return assignments.forEach((assignment) => this.assign(assignment));
    const name = command.name.value;
    if (DECLARES.includes(name)) return this.declare(command, name === "export");

    const words = [command.name, ...command.args].flatMap((word) =>
      this.count(word.type === "Word" ? expand(word, this.variables) : [unknown(word.text)]),
    );
    const [, option, operand] = words;
    if (name === "unset") for (const { text } of words.slice(1)) this.variables.delete(text);
    if (name === "ulimit" && /^-[SH]*l$/.test(option?.text ?? "") && operand) this.variables.set(LOCK_LIMIT, [operand]);

    const env = this.environment(assignments);
    const limit = this.variables.get(LOCK_LIMIT)?.[0];
    const isScript = SHELLS.includes(name) && /^-\w*c$/.test(option?.text ?? "") && operand;
    if (this.calls.length === 0) this.end = command.end;
    if (isScript) this.calls.push(...new Script(operand.text, env, depth + 1, this.expanded).calls);
    else this.calls.push(...findCall(words, { env, lockableBytes: limit && limitOf(limit.text, 1024) }));
  }

  private declare({ args }: Command, isExport: boolean): void {
    for (const item of args) {
      if (item.type === "Assignment") this.assign(item);
      if (isExport) this.exported.add(item.type === "Assignment" ? item.name : item.value);
    }
  }

  private assign(assignment: Assignment): void {
    this.variables.set(assignment.name, this.valueOf(assignment));
  }

  private valueOf({ name, value, append, index }: Assignment): Word[] {
    if (index) return [unknown(`$${name}`)];
    const before = append ? (this.variables.get(name) ?? []) : [];
    if (value.type === "Word") return this.count([joinWords([...before, expandWhole(value, this.variables)])]);
    return [...this.count(before), ...value.elements.flatMap((element) => this.count(expand(element, this.variables)))];
  }

  /** All that a script expands to is bounded, so that no paste keeps the gateway busy. */
  private count(words: Word[]): Word[] {
    checkLength((this.expanded.characters += joinWords(words).text.length + words.length) / MOST_GROWTH);
    return words;
  }

  private environment(assignments: readonly Assignment[]): Map<string, Word> {
    const env = new Map<string, Word>();
    for (const name of this.exported) {
      const value = this.variables.get(name)?.[0];
      if (value) env.set(name, value);
    }
    for (const assignment of assignments) env.set(assignment.name, joinWords(this.valueOf(assignment), " "));
    return env;
  }
}

/** `cd x && A=1` is meant to succeed, and `[ -f x ] && A=1` is a choice. */
const isAfterTest = (first: SyntaxNode | undefined): boolean =>
  first?.type === "TestCommand" || (first?.type === "Command" && ["[", "test"].includes(first.name?.value ?? ""));
