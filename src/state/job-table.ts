import type Sqlite from "better-sqlite3";
import type { Job, JobKind, Work } from "../model/job";
import type { OwnerRef } from "../model/owner";

type Schedule = Pick<Job, "bootId" | "dueMs" | "deadlineMs" | "heldBy" | "failures" | "error">;
type Row = Schedule & Pick<Job, "id" | "kind"> & Record<"ownerId" | "ownerKind" | "name" | "details", string>;

export class JobTable {
  constructor(private readonly sql: (text: string) => Sqlite.Statement) {}

  /** Oldest first. */
  all(): Job[] {
    return this.select("true");
  }

  find<Kind extends JobKind>({ id }: Pick<OwnerRef, "id">, kind: Kind): Job<Kind> | null {
    return (this.select("owner_id = ? AND kind = ?", id, kind)[0] as Job<Kind> | undefined) ?? null;
  }

  /** It replaces the owner's job of that kind, under a new id. So whoever is running the old one does not end this. */
  add(owner: OwnerRef, { kind, ...details }: Work, schedule: Schedule): void {
    this.sql(
      `REPLACE INTO jobs VALUES (NULL, :kind, :ownerId, :ownerKind, :name, :details, :bootId, :dueMs, :deadlineMs,
         :heldBy, :failures, :error)`,
    ).run({
      ...schedule,
      kind,
      ownerId: owner.id,
      ownerKind: owner.kind,
      name: owner.name,
      details: JSON.stringify(details),
    });
  }

  /** Changes what a job is to do. It keeps its id, and so its place among the others. */
  amend({ id }: Job, { kind, ...details }: Work): void {
    this.sql("UPDATE jobs SET details = ? WHERE id = ? AND kind = ?").run(JSON.stringify(details), id, kind);
  }

  reschedule(job: Job, change: Partial<Schedule>): void {
    this.sql(
      `UPDATE jobs SET boot_id = :bootId, due_ms = :dueMs, deadline_ms = :deadlineMs, held_by = :heldBy,
         failures = :failures, error = :error WHERE id = :id`,
    ).run({ ...job, ...change });
  }

  delete({ id }: Job): void {
    this.sql("DELETE FROM jobs WHERE id = ?").run(id);
  }

  private select(condition: string, ...values: string[]): Job[] {
    const rows = this.sql(
      `SELECT id, kind, owner_id AS ownerId, owner_kind AS ownerKind, owner_name AS name, details, boot_id AS bootId,
         due_ms AS dueMs, deadline_ms AS deadlineMs, held_by AS heldBy, failures, error
       FROM jobs WHERE ${condition} ORDER BY id`,
    ).all(...values) as Row[];
    return rows.map(({ ownerId: id, ownerKind: kind, name, details, ...row }) => {
      return { ...(JSON.parse(details) as object), ...row, owner: { id, kind, name } } as Job;
    });
  }
}
