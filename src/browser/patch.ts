// Only the nodes that differ are changed, so that the selection, the focus and the scroll position stay.

function isInUse(node: Node): boolean {
  return node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
}

function patch(node: ChildNode, fresh: ChildNode): void {
  if (node.isEqualNode(fresh)) return;
  if (!(node instanceof Element && fresh instanceof Element)) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // What is open is the reader's choice.
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  patchChildren(node, fresh);
}

/** A node is known by its id, or else by its turn among the siblings of its kind. */
function keyed(parent: Node): Map<string, ChildNode> {
  const nodes = new Map<string, ChildNode>();
  const turns = new Map<string, number>();
  for (const node of parent.childNodes) {
    const name = (node instanceof Element && node.id) || node.nodeName;
    turns.set(name, (turns.get(name) ?? 0) + 1);
    nodes.set(`${name} ${turns.get(name)}`, node);
  }
  return nodes;
}

/** Makes the children of `parent` those of `freshParent`, from which it takes the ones that are new. */
export function patchChildren(parent: Node, freshParent: Node): void {
  const [before, after] = [keyed(parent), keyed(freshParent)];
  for (const [key, node] of before) if (!after.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, fresh] of after) {
    const node = before.get(key) ?? fresh;
    if (node !== fresh) patch(node, fresh);
    // Moving a node loses its selection, so the others step aside for that one, and are put back in their turn.
    if (node.parentNode === parent && node !== next && isInUse(node)) {
      while (next && next !== node) {
        const aside = next;
        next = next.nextSibling;
        aside.remove();
      }
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
