import type { ArithmeticExpression, ParameterExpansionPart, Word as ShellWord, WordPart } from "unbash";
import { calculate, checkDepth, checkLength, joinWords, known, unknown, type Word } from "./call.ts";

/** A plain variable is an array of one. */
export type Variables = Map<string, Word[]>;

/** The arguments that the shell would make of a word. */
export function expand(word: ShellWord, variables: Variables): Word[] {
  if (!word.parts) return [known(word.value)];
  const fields: Word[][] = [[]];
  const add = (pieces: readonly Word[]): void => {
    for (const [index, piece] of pieces.entries()) {
      if (index > 0) fields.push([]);
      fields.at(-1)?.push(piece);
    }
  };
  let length = 0;
  for (const part of word.parts) {
    const isQuoted = !part.type.endsWith("Expansion");
    const values = valuesOf(part, variables);
    checkLength((length += joinWords(values, " ").text.length));
    add(isQuoted ? values : values.flatMap(splitOnSpace));
  }
  const hasQuotes = word.parts.some(({ type }) => type.endsWith("Quoted"));
  return fields.flatMap((pieces) => {
    const field = joinWords(pieces);
    return pieces.length > 0 && (field.text !== "" || hasQuotes) ? [field] : [];
  });
}

/** The value of an assignment, which is not split. */
export const expandWhole = (word: ShellWord, variables: Variables): Word =>
  word.parts ? joinWords(word.parts.map((part) => joinWords(valuesOf(part, variables), " "))) : known(word.value);

const splitOnSpace = (word: Word): Word[] => (word.isKnown ? word.text.split(/\s+/).map(known) : [word]);

function valuesOf(part: WordPart, variables: Variables): Word[] {
  switch (part.type) {
    case "Literal":
    case "SingleQuoted":
    case "AnsiCQuoted":
      return [known(part.value)];
    case "DoubleQuoted": {
      const values = part.parts.map((inner) => valuesOf(inner, variables));
      // Only "${ARRAY[@]}" makes several arguments.
      return values.length === 1 ? values.flat() : [joinWords(values.map((words) => joinWords(words, " ")))];
    }
    case "SimpleExpansion":
      return variables.get(part.text.slice(1))?.slice(0, 1) ?? [unknown(part.text)];
    case "ParameterExpansion":
      return parameterOf(part, variables) ?? [unknown(part.text)];
    case "ArithmeticExpansion": {
      const value = part.expression && evaluate(part.expression, variables, 0);
      return [value === undefined ? unknown(part.text) : known(String(value))];
    }
    default:
      return [unknown(part.text)];
  }
}

function parameterOf(part: ParameterExpansionPart, variables: Variables): Word[] | undefined {
  const { parameter, prefix, index, operation } = part;
  const values = variables.get(parameter);
  if (prefix) return undefined;
  if (index) return index.text === "@" && !operation ? values : undefined;
  if (!operation) return values?.slice(0, 1);
  if (operation.type !== "Default" || !/[-=]/.test(operation.operator)) return undefined;
  return values?.[0]?.text ? values.slice(0, 1) : [expandWhole(operation.operand, variables)];
}

function evaluate(expression: ArithmeticExpression, variables: Variables, depth: number): number | undefined {
  checkDepth(depth);
  if (expression.type === "ArithmeticGroup") return evaluate(expression.expression, variables, depth + 1);
  if (expression.type === "ArithmeticWord") {
    const text = variables.get(expression.value.replace(/^\$/, ""))?.[0]?.text ?? expression.value;
    return /^(0|[1-9]\d*)$/.test(text) ? Number(text) : undefined;
  }
  if (expression.type !== "ArithmeticBinary") return undefined;
  const [left, right] = [expression.left, expression.right].map((side) => evaluate(side, variables, depth + 1));
  const value = left === undefined || right === undefined ? undefined : calculate(left, expression.operator, right);
  return value && Math.trunc(value);
}
