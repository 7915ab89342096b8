import { randomUUID } from "node:crypto";
import { createReadStream, mkdirSync } from "node:fs";
import { readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { z } from "zod";
import { MiB, sum } from "../../api/units.ts";
import { latestWithin } from "../../planner/recency.ts";
import type { Logger } from "../../runtime/log.ts";
import { StoredFile } from "../../runtime/stored.ts";
import { Turns } from "../../runtime/turns.ts";
import { chooseRemovals, spareDiskBytes } from "../disk.ts";
import { beyondLimits, type Conversation, type Limits, type Merit } from "./choice.ts";

const FILE_NAME = /^[0-9a-f-]{36}\.slot$/;
/** Long enough that reading a file for its checksum does not compete with the swap that wrote it. */
const SEAL_AFTER_MS = 1000;

const indexSchema = z.object({
  conversations: z.array(
    z.object({
      file: z.string().regex(FILE_NAME),
      uid: z.string(),
      home: z.string(),
      revision: z.string(),
      tokens: z.int(),
      bytes: z.int(),
      usedAt: z.int(),
      checksum: z.int(),
    }),
  ),
});

interface Proof {
  /** Absent until it has been sealed. Only sealed ones outlive the agent. */
  checksum?: number;
  /** The file's state when it was last known to be whole. */
  stamp?: string;
}

/**
 * The saved conversations of all of a node's models, in a private folder. An engine checks little of what it restores,
 * and would answer from damaged bytes, so each file is proved whole first.
 */
export class ConversationStore {
  private readonly merits = new Map<string, Map<string, Merit>>();
  private readonly proofs = new Map<Conversation, Proof>();
  private readonly index: StoredFile<z.infer<typeof indexSchema>>;
  private readonly turns = new Turns();
  /** Absent until the first desired state. */
  private uids?: ReadonlySet<string>;
  private sealTimer?: NodeJS.Timeout;

  private constructor(
    private readonly dir: string,
    private readonly limits: Limits,
    private readonly log: Logger,
  ) {
    this.index = new StoredFile(join(dir, "index.json"), 1, indexSchema);
  }

  static async open(dir: string, limits: Limits, log: Logger): Promise<ConversationStore> {
    const store = new ConversationStore(dir, limits, log);
    const { conversations = [] } = (await store.index.readIfWhole()) ?? {};
    for (const { checksum, ...conversation } of conversations) store.proofs.set(conversation, { checksum });
    const known = new Set(conversations.map(({ file }) => file));
    const strays = (await readdir(dir).catch(() => [])).filter((file) => FILE_NAME.test(file) && !known.has(file));
    for (const file of strays) store.discard(file);
    store.tidy();
    return store;
  }

  get isOn(): boolean {
    return this.limits.bytes > 0;
  }

  /** An engine does not start if its folder is missing. Undefined if there can be none. */
  prepareDir(): string | undefined {
    try {
      mkdirSync(this.dir, { recursive: true, mode: 0o700 });
      return this.dir;
    } catch (error) {
      this.log.warn({ err: error }, "conversations cannot be saved");
      return undefined;
    }
  }

  list(): Conversation[] {
    return [...this.proofs.keys()];
  }

  /** Deletes the conversations of every other placement, now and when they are saved. */
  retain(uids: Iterable<string>): void {
    this.uids = new Set(uids);
    for (const uid of this.merits.keys()) if (!this.wants(uid)) this.merits.delete(uid);
    this.tidy();
  }

  /** By revision. */
  meritsOf(uid: string): Map<string, Merit> {
    const merits = this.merits.get(uid) ?? new Map<string, Merit>();
    this.merits.set(uid, merits);
    return merits;
  }

  wants(uid: string): boolean {
    return this.uids?.has(uid) ?? true;
  }

  tidy(): void {
    const all = this.list();
    const wanted = all.filter(({ uid }) => this.wants(uid));
    this.drop([...all.filter(({ uid }) => !this.wants(uid)), ...beyondLimits(wanted, this.limits, Date.now())]);
  }

  /** Those of the files to come that there can be room for. On a tight disk, the oldest ones make way first. */
  async makeRoom<T extends { bytes: number; usedAt: number }>(wanted: readonly T[]): Promise<T[]> {
    const [spareBytes, bytesOf] = [await spareDiskBytes(this.dir), ({ bytes }: T): number => bytes];
    const chosen = latestWithin(wanted, bytesOf, Math.min(this.limits.bytes, spareBytes + this.totalBytes()));
    const shortBytes = sum(chosen, bytesOf) - spareBytes;
    if (chosen.length > 0 && shortBytes > 0) {
      this.drop(chooseRemovals(this.list(), shortBytes));
      await this.turns.take(() => undefined);
    }
    return chosen;
  }

  newFile(): string {
    return `${randomUUID()}.slot`;
  }

  /** For a file that an engine has just written. */
  async add(saved: Omit<Conversation, "bytes">): Promise<void> {
    const { bytes, stamp } = await this.look(saved.file);
    this.proofs.set({ ...saved, bytes }, { stamp });
    this.sealSoon();
  }

  drop(conversations: readonly Conversation[]): void {
    for (const conversation of conversations) if (this.proofs.delete(conversation)) this.discard(conversation.file);
    if (conversations.length > 0) this.sealSoon();
  }

  discard(file: string): void {
    void this.turns.take(() => rm(join(this.dir, file), { force: true })).catch(this.warn);
  }

  /** One that is not whole is dropped. Its bytes are read only if it has not been seen as it is now. */
  async prove(conversation: Conversation): Promise<boolean> {
    const proof = this.proofs.get(conversation);
    if (!proof) return false;
    try {
      const { stamp } = await this.look(conversation.file);
      if (stamp !== proof.stamp && (await this.checksumOf(conversation.file)) !== proof.checksum)
        throw new Error("It is not as it was written.");
      proof.stamp = stamp;
      return true;
    } catch (error) {
      if (this.proofs.has(conversation)) this.log.warn({ err: error }, "a saved conversation is missing or damaged");
      this.drop([conversation]);
      return false;
    }
  }

  /** Takes the checksums that are missing, and writes the index. */
  async seal(): Promise<void> {
    if (!this.sealTimer) return this.turns.take(() => undefined);
    clearTimeout(this.sealTimer);
    this.sealTimer = undefined;
    await this.turns.take(() => this.sealEach()).catch(this.warn);
  }

  totalBytes(): number {
    return sum(this.list(), ({ bytes }) => bytes);
  }

  /** The index is written after each file, since an agent that is stopping waits only so long. */
  private async sealEach(): Promise<void> {
    const unsealed = [...this.proofs].filter(([, { checksum }]) => checksum === undefined);
    for (const [conversation, proof] of unsealed) {
      const checksum = await this.checksumOf(conversation.file).catch(() => undefined);
      if (await this.prove(conversation)) proof.checksum = checksum;
      await this.writeIndex();
    }
    if (unsealed.length === 0) await this.writeIndex();
  }

  private async writeIndex(): Promise<void> {
    const conversations = [...this.proofs].flatMap(([conversation, { checksum }]) =>
      checksum === undefined ? [] : [{ ...conversation, checksum }],
    );
    if (this.prepareDir()) await this.index.write({ conversations });
  }

  private sealSoon(): void {
    this.sealTimer ??= setTimeout(() => void this.seal(), SEAL_AFTER_MS).unref();
  }

  private async look(file: string): Promise<{ bytes: number; stamp: string }> {
    const { size, ino, ctimeNs } = await stat(join(this.dir, file), { bigint: true });
    return { bytes: Number(size), stamp: [ino, size, ctimeNs].join() };
  }

  private async checksumOf(file: string): Promise<number> {
    let checksum = 0;
    for await (const chunk of createReadStream(join(this.dir, file), { highWaterMark: MiB }))
      checksum = crc32(chunk as Buffer, checksum);
    return checksum;
  }

  private readonly warn = (error: unknown): void =>
    this.log.warn({ err: error }, "the conversations' folder cannot be written");
}
