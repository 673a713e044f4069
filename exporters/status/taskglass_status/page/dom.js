// Builds and updates elements. Text from the service enters the page only as text nodes and
// attribute values, never as markup.

const $ = (selector) => document.querySelector(selector);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const idOf = (node) => node.dataset?.id;
let keepsWhatIsInUse = true;

// Whether the reader has the focus or a selection in it.
function inUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (!selection.isCollapsed && node.contains(selection.anchorNode));
}

// Changes only what differs, so that focus, selection and scroll positions survive a refresh.
// An element with a data-id stays with that id. While it is in use it is never moved or removed.
function update(parent, ...children) {
  const old = [...parent.childNodes];
  const byId = new Map(old.filter(idOf).map((node) => [idOf(node), node]));
  const plain = old.filter((node) => !idOf(node));
  const nodes = [...fill(document.createDocumentFragment(), {}, children).childNodes].map((next) => {
    const match = idOf(next) ? byId.get(idOf(next)) : plain.shift();
    byId.delete(idOf(next));
    return match?.nodeName === next.nodeName ? patch(match, next) : next;
  });
  const kept = new Set(nodes);
  old.forEach((node, index) => {
    if (kept.has(node)) return;
    if (!(keepsWhatIsInUse && idOf(node) && inUse(node))) return node.remove();
    node.classList.add("gone");
    nodes.splice(index, 0, node);
  });
  arrange(parent, nodes);
}

function patch(old, next) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
  } else if (!old.isEqualNode(next)) {
    for (const name of old.getAttributeNames()) if (name !== "open" && !next.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of next.attributes) old.setAttribute(name, value);
    update(old, [...next.childNodes]);
  }
  return old;
}

// Moving a node takes its focus and selection away, so the others move around it.
function arrange(parent, nodes) {
  let cursor = parent.firstChild;
  const isAhead = (node) => cursor && node.parentNode === parent && cursor.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
  for (const node of nodes) {
    if (node === cursor || (isAhead(node) && inUse(node))) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

// For when the reader has asked for something else, so that nothing of the old view stays.
function afresh(draw) {
  keepsWhatIsInUse = false;
  try {
    draw();
  } finally {
    keepsWhatIsInUse = true;
  }
}
