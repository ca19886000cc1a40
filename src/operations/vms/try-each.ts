import { Failure } from "../../model/errors";
import type { VmRef } from "../../model/vm";

/** Does each VM's task in turn. A VM whose task fails is added to `failed`, by its id, and one that is there is left alone. */
export async function tryEachVm<Task extends { readonly vm: VmRef }, Why>(
  tasks: readonly Task[],
  failed: Map<string, Why>,
  work: (task: Task) => Promise<unknown>,
  explain: (failure: Failure, task: Task) => Why,
): Promise<void> {
  for (const task of tasks.filter(({ vm }) => !failed.has(vm.id))) {
    try {
      await work(task);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      failed.set(task.vm.id, explain(error, task));
    }
  }
}
