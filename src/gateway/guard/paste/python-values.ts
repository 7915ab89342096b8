import type { parser } from "@lezer/python";
import { calculate, joinWords, known, unknown, type Word } from "./call.ts";

export type PythonNode = ReturnType<typeof parser.parse>["topNode"];

/** A string is a known word. Whatever else is not a constant is an unknown one, such as the dotted name of an import. */
export type Value = Word | number | boolean | null | Value[] | Map<string, Value>;

export interface Arguments {
  positional: Value[];
  named: Map<string, Value>;
}

/** The key under which a `**mapping` that is not known is kept. */
export const UNPACKED = "**";

const PUNCTUATION = ["(", ")", "[", "]", "{", "}", "Comment"];
const JOINS_PATHS = /^(os\.path\.(join|expanduser|abspath)|(pathlib\.)?Path|str)$/;

export const isWord = (value: Value | undefined): value is Word =>
  typeof value === "object" && value !== null && "isKnown" in value;

export function childrenOf(node: PythonNode): PythonNode[] {
  const children = [];
  for (let child = node.firstChild; child; child = child.nextSibling)
    if (!PUNCTUATION.includes(child.name)) children.push(child);
  return children;
}

/** The children between commas. */
export function itemsOf(node: PythonNode): PythonNode[][] {
  const items: PythonNode[][] = [[]];
  for (const child of childrenOf(node)) {
    if (child.name === ",") items.push([]);
    else items.at(-1)?.push(child);
  }
  return items.filter((item) => item.length > 0);
}

/** Works out constant expressions. */
export class Constants {
  readonly variables = new Map<string, Value>();

  constructor(private readonly source: string) {}

  textOf(node: PythonNode | undefined): string {
    return node ? this.source.slice(node.from, node.to) : "";
  }

  valueOf(node: PythonNode | undefined): Value {
    const value = node && this.evaluate(node);
    return value === undefined ? unknown(this.textOf(node)) : value;
  }

  /** Of a call, or the entries of a dictionary. */
  argumentsOf(list: PythonNode): Arguments {
    const found: Arguments = { positional: [], named: new Map() };
    for (const [first, second, third] of itemsOf(list)) {
      if (first?.name === "**") {
        const mapping = this.valueOf(second);
        if (mapping instanceof Map) for (const [name, value] of mapping) found.named.set(name, value);
        else found.named.set(UNPACKED, unknown(`**${this.textOf(second)}`));
      } else if (second?.name === "AssignOp") found.named.set(this.textOf(first), this.valueOf(third));
      else if (second?.name === ":") found.named.set(this.wordOf(first).text, this.valueOf(third));
      else found.positional.push(second ? unknown(this.textOf(list)) : this.valueOf(first));
    }
    return found;
  }

  wordOf(node: PythonNode | undefined): Word {
    const value = this.valueOf(node);
    return isWord(value) ? value : typeof value === "number" ? known(String(value)) : unknown(this.textOf(node));
  }

  private evaluate(node: PythonNode): Value | undefined {
    const [text, children] = [this.textOf(node), childrenOf(node)];
    const [first, second] = children;
    switch (node.name) {
      case "Number": {
        const number = Number(text.replaceAll("_", ""));
        return Number.isNaN(number) ? undefined : number;
      }
      case "Boolean":
        return text === "True";
      case "None":
        return null;
      case "String":
      case "FormatString":
        return this.stringOf(node);
      case "ContinuedString":
        return joinWords(children.map((child) => this.wordOf(child)));
      case "VariableName":
        return this.variables.get(text);
      case "ParenthesizedExpression":
      case "Subscript":
        return this.valueOf(first);
      case "ArrayExpression":
      case "TupleExpression":
        return this.argumentsOf(node).positional;
      case "DictionaryExpression":
        return this.argumentsOf(node).named;
      case "UnaryExpression": {
        const operand = this.valueOf(second);
        return typeof operand === "number" ? calculate(0, this.textOf(first), operand) : undefined;
      }
      case "BinaryExpression":
        return combine(this.valueOf(first), this.textOf(second), this.valueOf(children[2]));
      case "MemberExpression":
        return this.memberOf(children);
      case "CallExpression":
        return second && this.resultOf(this.wordOf(first).text, this.argumentsOf(second));
      default:
        return undefined;
    }
  }

  private memberOf([object, second, property]: PythonNode[]): Value | undefined {
    const owner = this.valueOf(object);
    if (property?.name === "PropertyName")
      return isWord(owner) ? { ...joinWords([owner, known(this.textOf(property))], "."), isKnown: false } : undefined;
    return owner instanceof Map && !owner.has(UNPACKED) ? owner.get(this.wordOf(second).text) : undefined;
  }

  private resultOf(callee: string, { positional, named }: Arguments): Value | undefined {
    if (callee === "dict" && positional.length === 0) return named;
    return JOINS_PATHS.test(callee) && positional.every(isWord) ? joinWords(positional, "/") : undefined;
  }

  private stringOf(node: PythonNode): Word {
    const [opening = "", prefix = "", quote = ""] = /^(\w*)("""|'''|"|')/.exec(this.textOf(node)) ?? [];
    const literal = (from: number, to: number): Word => {
      const text = this.source.slice(from, to);
      return known(/r/i.test(prefix) ? text : text.replace(/\\([\\'"])/g, "$1"));
    };
    const pieces = [];
    let from = node.from + opening.length;
    for (const field of node.getChildren("FormatReplacement")) {
      const [expression, format] = childrenOf(field);
      pieces.push(literal(from, field.from), format ? unknown(this.textOf(field)) : this.wordOf(expression));
      from = field.to;
    }
    return joinWords([...pieces, literal(from, node.to - quote.length)]);
  }
}

function combine(left: Value, operator: string, right: Value): Value | undefined {
  if (typeof left === "number" && typeof right === "number") return calculate(left, operator, right);
  if (!isWord(left) || !isWord(right) || !["+", "/"].includes(operator)) return undefined;
  return joinWords([left, right], operator === "/" ? "/" : "");
}
