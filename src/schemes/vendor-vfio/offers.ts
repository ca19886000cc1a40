import type { Files } from "../../host/files";
import type { LiveDevice } from "../../model/device";
import { boardKey, type Card, type GpuFacts, type Offering } from "../../model/gpu";
import { isMigBacked, migSlicesOf } from "../../model/names";
import { driverCatalogue } from "../../vendors/nvidia/catalogue";
import { memoryInName, seriesOf } from "../../vendors/type-descriptions";
import { calibrate, type Offer } from "../calibrate";

// Under vendor VFIO the kernel lists only the types of which one more fits. The rest must be known from elsewhere.

/** Types' names by their ids. */
export type Names = Readonly<Record<string, string>>;

const MOST_ON_A_GPU = 32;
const MOST_MIG_SLICES = 7;

/** What a card shows now. */
export interface CardReading {
  readonly creatable: Names;
  readonly devices: readonly LiveDevice[];
  /** What the records call the devices' types. */
  readonly recorded: Names;
  readonly vfs: readonly string[];
}

const only = (names: Names, keeps: (name: string) => boolean): Names =>
  Object.fromEntries(Object.entries(names).filter(([, name]) => keeps(name)));

/** The time-sliced types of a list, if it has any. A card in MIG mode lists none, and so tells nothing of its size. */
function timeSliced(names: Names = {}): Names | undefined {
  const some = only(names, (name) => !isMigBacked(name));
  return Object.keys(some).length > 0 ? some : undefined;
}

/** What is known of a card's types, from itself, from the driver's file and from other boards of its kind. */
export function factsOf(
  files: Files,
  card: Card,
  shown: CardReading,
  own: GpuFacts | undefined,
  others: readonly GpuFacts[],
): GpuFacts {
  const { pciId, subsystem } = card;
  // Release 0.1.0 did not store the subsystem id.
  const known = [...(own ? [{ subsystem, ...own }] : []), ...others].filter(
    (facts) => boardKey(facts) === boardKey(card),
  );
  // The list shrinks as the card fills, so only an empty card's is whole.
  let catalogue = shown.devices.length === 0 ? timeSliced(shown.creatable) : undefined;
  for (const facts of known) catalogue ??= timeSliced(facts.catalogue);
  const fromFile = driverCatalogue(
    files,
    card,
    known.map((facts) => facts.driverCatalogue),
  );
  return { pciId, subsystem, catalogue, driverCatalogue: fromFile };
}

export function offeringOf({ catalogue, driverCatalogue: file }: GpuFacts, shown: CardReading): Offering {
  const { creatable, devices, recorded, vfs } = shown;
  const inFile = Object.fromEntries(Object.entries(file?.types ?? {}).map(([id, { name }]) => [id, name]));
  const whole = catalogue ?? timeSliced(inFile);
  const unnamed = Object.fromEntries(Object.entries(recorded).map(([id, name]) => [id, inFile[id] ?? name]));
  const names = { ...unnamed, ...whole, ...only(inFile, isMigBacked), ...creatable };

  const memoryOf = (id: string, name: string): number | null =>
    memoryInName(name) ?? file?.types[id]?.memoryMiB ?? null;
  const largest = Math.max(0, ...Object.entries(names).map(([id, name]) => memoryOf(id, name) ?? 0));
  const offers = Object.entries(names).map(([id, name]): Offer => {
    const memoryMiB = memoryOf(id, name);
    const slices = migSlicesOf(name);
    const guess = slices ? MOST_MIG_SLICES / slices : memoryMiB ? Math.min(MOST_ON_A_GPU, largest / memoryMiB) : 0;
    const statedMax = file?.types[id]?.max || Math.floor(guess);
    return {
      id,
      name,
      description: "",
      api: "vfio-pci",
      memoryMiB,
      series: seriesOf(name),
      statedMax,
      needs: memoryMiB ? [memoryMiB] : null,
      free: id in creatable ? Math.max(1, Math.min(vfs.length, statedMax) - devices.length) : 0,
      count: devices.filter(({ type }) => type === id).length,
    };
  });

  const offering = calibrate(offers, false, { scheme: "vendor-vfio", namedBy: "address" });
  const warning = file?.problem && `may hold more or fewer vGPUs than is shown, because ${file.problem}`;
  return {
    ...offering,
    types: warning ? offering.types.map((type) => ({ ...type, warning })) : offering.types,
    memoryMiB: whole ? offering.memoryMiB : null,
  };
}
