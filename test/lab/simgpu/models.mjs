// Prints models.h, the C form of cards.json.
import { readFileSync } from "node:fs";

const cards = JSON.parse(readFileSync(process.argv[2], "utf8")).cards;
const quote = JSON.stringify;
const constant = (word) => word.toUpperCase().replaceAll("-", "_");

cards.forEach((card, i) => {
  console.log(`static const struct vgpu_type types_${i}[] = {`);
  for (const type of card.types) {
    const id = type.id.replace(`${card.driver}-`, "");
    console.log(
      `\t{ ${quote(id)}, ${quote(type.name)}, ${quote(type.description)}, ${type.memoryMiB}, ${type.maxInstances} },`,
    );
  }
  console.log("};");
});
console.log("static const struct model models[] = {");
cards.forEach((card, i) => {
  const ids = `0x${card.vendor}, 0x${card.device}, 0x${card.class}`;
  const rules = `${constant(card.scheme)}, ${constant(card.mix)}, ${card.memoryMiB}`;
  console.log(
    `\t{ ${quote(card.model)}, ${quote(card.driver)}, ${ids}, ${rules}, ARRAY_SIZE(types_${i}), types_${i} },`,
  );
});
console.log("};");
